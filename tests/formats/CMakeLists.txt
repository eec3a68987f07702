nightglass_test(formats SOURCES files_test.cc network_test.cc LIBRARIES nightglass_formats)
