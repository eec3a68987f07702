nightglass_test(pipeline SOURCES inputs_test.cc pipeline_test.cc LIBRARIES nightglass_engine)
set_tests_properties(pipeline PROPERTIES LABELS threads)
