find_package(hwy REQUIRED)

nightglass_module(
  SOURCES agreement.cc augment.cc batches.cc canvas.cc canvas_rows.cc checkpoint.cc checkpoint_saver.cc exchange.cc
          feed.cc initial_weights.cc learner.cc learner_step.cc loader.cc loss_settings.cc rolling_statistics.cc
          rank_placement.cc run_folder.cc schedule.cc trainer.cc training_graph.cc training_run.cc
  USES distributed eval
  LIBRARIES hwy::hwy)
nightglass_hot_sources(canvas.cc canvas_rows.cc)
