nightglass_test(train
  SOURCES augment_test.cc job_test.cc learner_test.cc ranks_test.cc schedule_test.cc
  LIBRARIES conformance_support)
