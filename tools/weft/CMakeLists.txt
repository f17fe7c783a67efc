# The weft command. It holds the library whole, so it runs wherever it is put.
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp perf/*.cpp run/*.cpp)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_command PRIVATE weft_core CLI11::CLI11 nlohmann_json::nlohmann_json)
if(WEFT_HAVE_VERBS)
  target_link_libraries(weft_command PRIVATE weft_rdma_capabilities)
endif()
weft_use_own_runtime(weft_command)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft)
install(TARGETS weft_command RUNTIME DESTINATION bin)

# What `weft run` preloads into every process of a job. It needs only libc.
add_library(weft-run MODULE preload/intercept.cpp)
target_include_directories(weft-run PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
if(TARGET weft-fi)
  target_sources(weft-run PRIVATE preload/provider_order.cpp)
  target_include_directories(weft-run SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIR})
endif()
target_compile_options(weft-run PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_libraries(weft-run PRIVATE ${CMAKE_DL_LIBS})
target_link_options(weft-run PRIVATE -fno-sanitize=all LINKER:--as-needed LINKER:-z,defs
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
set_target_properties(weft-run PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft SKIP_BUILD_RPATH ON)
add_dependencies(weft_command weft-run)
install(TARGETS weft-run LIBRARY DESTINATION lib/weft)
