nightglass_test(passes SOURCES passes_test.cc LIBRARIES nightglass_passes)
