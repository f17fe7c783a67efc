# The weft command. It holds the library whole, so it runs wherever it is put.
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp perf/*.cpp)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_command PRIVATE weft_core CLI11::CLI11 nlohmann_json::nlohmann_json)
if(WEFT_HAVE_VERBS)
  target_link_libraries(weft_command PRIVATE weft_rdma_capabilities)
endif()
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft)
install(TARGETS weft_command RUNTIME DESTINATION bin)
