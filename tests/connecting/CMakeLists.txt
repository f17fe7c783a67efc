weft_add_test(connecting_test LABEL faults INTERNAL SOURCES
  bursts.cpp patience.cpp places.cpp redialling.cpp rig.cpp screening.cpp)
