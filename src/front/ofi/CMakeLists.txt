# The libfabric provider. It has no run path to libfabric, so it uses the copy that loaded it.
find_path(LIBFABRIC_INCLUDE_DIR rdma/providers/fi_prov.h)
find_library(LIBFABRIC_LIBRARY fabric)
if(NOT LIBFABRIC_INCLUDE_DIR OR NOT LIBFABRIC_LIBRARY)
  message(STATUS "libfabric's headers were not found: the provider is left out")
  return()
endif()
add_library(libfabric INTERFACE)
target_include_directories(libfabric SYSTEM INTERFACE ${LIBFABRIC_INCLUDE_DIR})
target_link_libraries(libfabric INTERFACE ${LIBFABRIC_LIBRARY})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(weft-fi SHARED ${sources})
target_link_libraries(weft-fi PRIVATE weft_core libfabric)
weft_use_own_runtime(weft-fi)
target_compile_definitions(weft-fi PRIVATE WEFT_MAJOR=${PROJECT_VERSION_MAJOR} WEFT_MINOR=${PROJECT_VERSION_MINOR})
# nodelete: libfabric unloads its providers at exit, while an endpoint that was never closed still has its thread.
target_link_options(weft-fi PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The same provider under another's name. It finds the first beside itself.
add_library(weft-alias-fi MODULE alias/entry.cpp)
target_link_libraries(weft-alias-fi PRIVATE weft-fi libfabric)
target_link_options(weft-alias-fi PRIVATE LINKER:--as-needed)
set_target_properties(weft-alias-fi PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

set_target_properties(weft-fi PROPERTIES SKIP_BUILD_RPATH ON)
set_target_properties(weft-fi weft-alias-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/libfabric)
install(TARGETS weft-fi weft-alias-fi LIBRARY DESTINATION lib/libfabric)
