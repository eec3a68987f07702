find_package(JPEG REQUIRED)

nightglass_test(decoding SOURCES pictures.cc host_test.cc card_test.cc LIBRARIES nightglass_engine JPEG::JPEG)
