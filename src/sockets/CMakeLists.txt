# What the socket library and its relay, which is part of the weft command, both ask of the kernel.
set(common local_socket.cpp owner.cpp tcp.cpp)
add_library(weft_sockets_kernel STATIC ${common})
target_include_directories(weft_sockets_kernel PUBLIC ..)
target_compile_options(weft_sockets_kernel PRIVATE -fno-exceptions)
target_link_libraries(weft_sockets_kernel PUBLIC ${CMAKE_DL_LIBS})

# The preload for socket programs. It is loaded into every process of a job, and its wrappers run in signal handlers, so
# it links only libc: no C++ library, no exceptions and no malloc().
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(epoll_pwait2 sys/epoll.h WEFT_HAVE_EPOLL_PWAIT2)
if(NOT WEFT_HAVE_EPOLL_PWAIT2 OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(STATUS "Leaving out the socket library, which needs a 64-bit glibc 2.35")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp calls/*.cpp)
list(REMOVE_ITEM sources ${common})
add_library(weft-sockets MODULE ${sources} ../base/setting_table.cpp)
target_link_libraries(weft-sockets PRIVATE weft_sockets_kernel Boost::headers)
target_compile_options(weft-sockets PRIVATE -fno-exceptions -fno-rtti -ftls-model=initial-exec -U_FORTIFY_SOURCE
  -Wno-ignored-attributes)
target_link_options(weft-sockets PRIVATE -static-libgcc LINKER:--as-needed LINKER:-z,now LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT WEFT_SANITIZE)
  target_link_options(weft-sockets PRIVATE LINKER:-z,defs)
endif()
set_target_properties(weft-sockets PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft SKIP_BUILD_RPATH ON)
install(TARGETS weft-sockets LIBRARY DESTINATION lib/weft)
