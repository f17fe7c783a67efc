weft_add_test(deploying_test LABEL deploying INTERNAL SOURCES
  addresses.cpp ports.cpp sandbox.cpp typed_settings.cpp)
