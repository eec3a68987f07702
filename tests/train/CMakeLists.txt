nightglass_test(train
  SOURCES augment_test.cc collage_test.cc training_run_test.cc device_trainer_test.cc ranks_test.cc recipe_test.cc
          schedule_test.cc
  LIBRARIES conformance_support nightglass_engine)
