foreach(example hello tour rpc blocks counter kv_cache)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE weft::weft)
endforeach()
