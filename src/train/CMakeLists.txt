find_package(hwy REQUIRED)

nightglass_module(
  SOURCES augment.cc canvas.cc canvas_rows.cc checkpoint.cc checkpoint_saver.cc feed.cc initial_weights.cc learner.cc
          learner_step.cc loader.cc loss_settings.cc run_folder.cc schedule.cc training_graph.cc
  USES dataset runtime
  LIBRARIES hwy::hwy)
nightglass_hot_sources(canvas.cc canvas_rows.cc)
