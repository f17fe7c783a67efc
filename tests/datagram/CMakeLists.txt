add_library(ugni_stand_in SHARED ugni_stand_in.cpp)
target_link_libraries(ugni_stand_in PRIVATE Threads::Threads)
# It declares uGNI's types for itself, so their C++ names differ from the link's.
target_compile_options(ugni_stand_in PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

weft_add_test(datagram_test INTERNAL LABEL datagram LIBRARIES ${CMAKE_DL_LIBS} SOURCES
  simulation.cpp talker.cpp reliability.cpp wires.cpp workers.cpp)
set_source_files_properties(simulation.cpp talker.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# The harness hands the stand-in to every test that runs on ugni.
target_compile_definitions(weft_test_support PRIVATE UGNI_STAND_IN="$<TARGET_FILE:ugni_stand_in>")
add_dependencies(weft_test_support ugni_stand_in)
