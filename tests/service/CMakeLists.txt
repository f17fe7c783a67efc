weft_add_test(service_test LABEL service SOURCES
  batches.cpp fairness.cpp grants.cpp peers.cpp revocation.cpp slow_paths.cpp unclaimed.cpp waiting.cpp)
