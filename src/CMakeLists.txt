# Everything below the public API, and that API in C++ and C. The command and the tests link it whole; libweft exports
# its public symbols.
file(GLOB sources CONFIGURE_DEPENDS
  base/*.cpp device/*.cpp device/*/*.cpp link/*.cpp link/self/*.cpp link/shm/*.cpp link/tcp/*.cpp memory/*.cpp
  protocol/*.cpp protocol/*/*.cpp connect/*.cpp core/*.cpp core/front/*.cpp front/cxx/*.cpp front/c/*.cpp)
add_library(weft_core STATIC ${sources})
target_include_directories(weft_core PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_core PUBLIC Boost::headers fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# See base/openssl.hpp. A distribution that wants its OpenSSL updates to reach Weft without a rebuild turns this off.
cmake_path(GET OPENSSL_SSL_LIBRARY PARENT_PATH openssl_directory)
include(CMakeDependentOption)
cmake_dependent_option(WEFT_PRIVATE_OPENSSL "Link a hidden copy of OpenSSL" ON
  "EXISTS ${openssl_directory}/libssl.a" OFF)
if(WEFT_PRIVATE_OPENSSL)
  # See base/openssl_modules.hpp. The linker's --wrap would also catch Weft's own calls.
  set(private_libcrypto ${CMAKE_CURRENT_BINARY_DIR}/libcrypto.a)
  add_custom_command(OUTPUT ${private_libcrypto} DEPENDS ${openssl_directory}/libcrypto.a VERBATIM
    COMMAND ${CMAKE_OBJCOPY} --redefine-sym dlopen=weft_open_openssl_module
      ${openssl_directory}/libcrypto.a ${private_libcrypto})
  add_custom_target(weft_libcrypto DEPENDS ${private_libcrypto})
  add_dependencies(weft_core weft_libcrypto)
  target_link_libraries(weft_core PRIVATE ${openssl_directory}/libssl.a ${private_libcrypto} ${CMAKE_DL_LIBS})
  target_include_directories(weft_core SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
  target_link_options(weft_core INTERFACE LINKER:--exclude-libs=libssl.a:libcrypto.a)
else()
  if(NOT EXISTS ${openssl_directory}/libssl.a)
    message(WARNING "There is no ${openssl_directory}/libssl.a, so Weft will share OpenSSL, and its state, with the "
      "programs that use it: see docs/building.md")
  endif()
  target_link_libraries(weft_core PRIVATE OpenSSL::SSL)
endif()

target_compile_options(weft_core PRIVATE -fno-semantic-interposition)
# Packing two words into a vector to store them costs the small-message paths more than it saves. So does guessing the
# target of a virtual call, for which g++ takes whichever one it can see.
target_compile_options(weft_core PUBLIC
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-tree-slp-vectorize;-fno-devirtualize-speculatively>")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Prefetch for writing. Processors that lack it take it for a no-op.
  target_compile_options(weft_core PUBLIC -mprfchw)
endif()
weft_precompile(weft_core core <boost/unordered/unordered_flat_map.hpp> <fmt/format.h>)
include(rdma/rdma.cmake)
set_source_files_properties(front/cxx/worker.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
add_subdirectory(link/datagram)

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(weft SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
add_library(weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,weft_core>)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# CMake cannot ask this of a directory that has only C, once another has C++.
target_compile_features(weft PUBLIC $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
# nodelete: a name lookup's thread, and the fork handlers, may outlive a dlclose().
target_link_options(weft PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/front/cxx/exports.map)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
