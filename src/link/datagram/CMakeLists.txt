file(GLOB sources CONFIGURE_DEPENDS *.cpp udp/*.cpp ugni/*.cpp)
target_sources(weft_core PRIVATE ${sources})
target_link_libraries(weft_core PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
