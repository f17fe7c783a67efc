find_package(GTest REQUIRED)
include(GoogleTest)

add_library(weft_test_support STATIC
  support/buffer.cpp support/data.cpp support/links.cpp support/main.cpp support/network.cpp support/pair.cpp
  support/process.cpp support/saboteur.cpp support/system.cpp)
target_include_directories(weft_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(weft_test_support PUBLIC GTest::gtest Threads::Threads weft_test_device)
target_compile_options(weft_test_support PUBLIC -O0)
set_source_files_properties(support/data.cpp PROPERTIES COMPILE_OPTIONS -O2)

# weft_add_test(NAME SOURCES file... [INTERNAL] [LIBRARIES library...] [LABEL label] [TIMEOUT seconds])
#
# Adds the GoogleTest program NAME, with the main() and the harness of support/. Each of its tests becomes a ctest
# test. It links libweft, or with INTERNAL the static library, whose private headers it may then include.
function(weft_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg INTERNAL "LABEL;TIMEOUT" "SOURCES;LIBRARIES")
  if(NOT arg_LABEL)
    set(arg_LABEL ${name})
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE weft_test_support ${arg_LIBRARIES} $<IF:$<BOOL:${arg_INTERNAL}>,weft_core,weft>)
  weft_precompile(${name} tests_internal_${arg_INTERNAL} <gtest/gtest.h>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${arg_LABEL} TIMEOUT ${arg_TIMEOUT})
endfunction()

weft_add_test(conformance_test LABEL conformance SOURCES
  conformance/active.cpp conformance/atomics.cpp conformance/cancel.cpp conformance/matching.cpp
  conformance/memory.cpp conformance/parting.cpp conformance/tagged.cpp)
weft_add_test(api_test LABEL api SOURCES
  api/aliases.cpp api/captures.cpp api/connecting.cpp api/context.cpp api/cost.cpp api/user_code.cpp api/values.cpp
  support/counting_malloc.cpp)
weft_add_test(faults_test LABEL faults SOURCES
  faults/death.cpp faults/departures.cpp faults/input.cpp faults/limits.cpp faults/load.cpp faults/paths.cpp
  faults/polling.cpp faults/sleepers.cpp)
weft_add_test(wire_test LABEL faults INTERNAL SOURCES faults/formats.cpp faults/wire.cpp)
# Sanitizer runs leave this label out.
weft_add_test(huge_test LABEL huge SOURCES faults/huge.cpp)
weft_add_test(soak_test LABEL soak SOURCES soak/member.cpp soak/soak.cpp)

add_subdirectory(adapter)
add_subdirectory(c)
add_subdirectory(connecting)
add_subdirectory(datagram)
add_subdirectory(deploying)
add_subdirectory(device)
add_subdirectory(limits)
add_subdirectory(multipath)
add_subdirectory(networks)
add_subdirectory(service)
add_subdirectory(models)
add_subdirectory(parts)
if(NOT WEFT_SANITIZE STREQUAL thread)  # these have one thread
  add_subdirectory(fuzz)
  if(WEFT_HAVE_VERBS)
    add_subdirectory(rdma)
  endif()
endif()
if(TARGET weft-sockets)
  add_subdirectory(sockets)
endif()
if(TARGET weft-ucp)
  add_subdirectory(ucp_parts)
endif()
if(TARGET weft-fi OR TARGET weft-ucp)
  add_subdirectory(mpi)
endif()
if(TARGET weft-fi)
  add_subdirectory(provider)
endif()
if(TARGET weft-ucp)
  add_subdirectory(ucp)
endif()
