# The Python package, in lib/python/weft. Its extension holds a copy of the library, so it runs wherever it is put.
if(NOT Python_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python_EXECUTABLE /usr/bin/python3)
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m cython --version RESULT_VARIABLE no_cython OUTPUT_QUIET ERROR_QUIET)
endif()
if(NOT Python_FOUND OR no_cython)
  set(missing "Python 3.11 or later, its headers or its Cython were not found")
  if(WEFT_PYTHON_ONLY)
    message(FATAL_ERROR ${missing})
  endif()
  message(STATUS "${missing}: the Python package is left out")
  return()
endif()

set(WEFT_PYTHON ${Python_EXECUTABLE} PARENT_SCOPE)  # for the tests
set(package ${PROJECT_BINARY_DIR}/lib/python/weft)
file(GLOB cython_sources CONFIGURE_DEPENDS core/*.p*)
set(scratch ${CMAKE_CURRENT_BINARY_DIR}/${Python_SOABI})
set(generated ${scratch}/_core.c)
file(MAKE_DIRECTORY ${scratch})
add_custom_command(OUTPUT ${generated} DEPENDS ${cython_sources} VERBATIM
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${Python_EXECUTABLE} -m cython $<$<BOOL:${WEFT_WERROR}>:-Werror> --module-name weft._core core/_core.pyx
    -o ${generated}
  COMMAND_EXPAND_LISTS)

Python_add_library(weft_python MODULE WITH_SOABI ${generated})
target_link_libraries(weft_python PRIVATE weft_core)
weft_use_own_runtime(weft_python)
if(WEFT_HAVE_VERBS)  # so that a wheel also works where there is no libibverbs
  target_sources(weft_python PRIVATE ${PROJECT_SOURCE_DIR}/src/rdma/on_demand.cpp)
  set_target_properties(weft_python PROPERTIES WEFT_VERBS_ON_DEMAND ON)
endif()
# Without this, Cython mixes up the lines of included files in tracebacks.
target_compile_definitions(weft_python PRIVATE CYTHON_CLINE_IN_TRACEBACK=1)
target_compile_options(weft_python PRIVATE -fmacro-prefix-map=${scratch}/=)
# Cython's own code leaves parameters unused, and shadows names.
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS "-Wno-unused-parameter;-Wno-shadow;-fwrapv")
target_link_options(weft_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} SKIP_BUILD_RPATH ON)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} weft/*.py weft/*.pyi weft/py.typed)
foreach(module IN LISTS modules)
  configure_file(${module} ${PROJECT_BINARY_DIR}/lib/python/${module} COPYONLY)
  cmake_path(GET module PARENT_PATH directory)
  install(FILES ${module} DESTINATION lib/python/${directory})
endforeach()

# What pip would record, so that Dask finds its transport.
set(record ${PROJECT_BINARY_DIR}/lib/python/weft-${PROJECT_VERSION}.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: weft\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${record}/entry_points.txt "[distributed.comm.backends]\nweft = weft.dask:WeftBackend\n")

install(DIRECTORY ${record} DESTINATION lib/python)
install(TARGETS weft_python LIBRARY DESTINATION lib/python/weft)
