add_library(weft_failing_new OBJECT ../support/failing_new.cpp)
target_link_libraries(weft_failing_new PRIVATE weft_test_support ${CMAKE_DL_LIBS})
if(WEFT_SANITIZE STREQUAL thread)
  target_compile_definitions(weft_failing_new PRIVATE WEFT_KEEP_OPERATOR_NEW)
endif()
target_link_libraries(soak_test PRIVATE weft_failing_new)

add_library(approved_provider MODULE approved_provider.cpp)
if(WEFT_PRIVATE_OPENSSL)
  # Like fips.so, it holds its algorithms itself, and does not touch the program's OpenSSL.
  cmake_path(REPLACE_FILENAME OPENSSL_SSL_LIBRARY libcrypto.a OUTPUT_VARIABLE crypto_archive)
  target_link_libraries(approved_provider PRIVATE ${crypto_archive} ${CMAKE_DL_LIBS})
  target_include_directories(approved_provider SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
  target_link_options(approved_provider PRIVATE LINKER:--exclude-libs=libcrypto.a LINKER:-z,nodelete)
else()
  target_link_libraries(approved_provider PRIVATE OpenSSL::Crypto)
endif()

weft_add_test(limits_test LABEL limits LIBRARIES weft_failing_new OpenSSL::SSL SOURCES
  allocations.cpp denied_calls.cpp life.cpp openssl.cpp resource_limits.cpp trial.cpp)
add_dependencies(limits_test approved_provider)
target_compile_definitions(limits_test PRIVATE APPROVED_PROVIDER="$<TARGET_FILE:approved_provider>"
  PRIVATE_OPENSSL=$<BOOL:${WEFT_PRIVATE_OPENSSL}>)

weft_add_test(base_test LABEL limits INTERNAL LIBRARIES weft_failing_new SOURCES base.cpp tls.cpp)
