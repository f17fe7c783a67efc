weft_add_test(multipath_test LABEL multipath INTERNAL SOURCES
  failover.cpp joining.cpp order.cpp planning.cpp rails.cpp traffic.cpp)
