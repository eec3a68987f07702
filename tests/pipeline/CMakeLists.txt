nightglass_test(pipeline SOURCES pipeline_test.cc LIBRARIES nightglass_engine)
set_tests_properties(pipeline PROPERTIES LABELS threads)
