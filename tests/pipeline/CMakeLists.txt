nightglass_test(pipeline SOURCES inputs_test.cc pipeline_test.cc LIBRARIES nightglass_pipeline)
set_tests_properties(pipeline PROPERTIES LABELS threads)
