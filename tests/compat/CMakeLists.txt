# `run` builds this against each release's headers. It is named here so that the linters know how to read it.
add_executable(compat_peer EXCLUDE_FROM_ALL peer.cpp)
target_link_libraries(compat_peer PRIVATE weft::weft)

if(TARGET weft-fi)
  add_executable(compat_connections EXCLUDE_FROM_ALL connections.cpp)
  target_link_libraries(compat_connections PRIVATE libfabric)
endif()
