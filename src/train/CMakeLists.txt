find_package(hwy REQUIRED)

nightglass_module(
  SOURCES agreement.cc augment.cc batches.cc canvas.cc canvas_rows.cc checkpoint.cc checkpoint_saver.cc exchange.cc
          feed.cc initial_weights.cc learner.cc learner_step.cc loader.cc loss_settings.cc rolling_statistics.cc
          run_folder.cc schedule.cc training_graph.cc
  USES dataset ranks runtime
  LIBRARIES hwy::hwy)
nightglass_hot_sources(canvas.cc canvas_rows.cc)
