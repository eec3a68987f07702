nightglass_module(
  SOURCES augment.cc canvas.cc checkpoint.cc initial_weights.cc learner.cc learner_step.cc loader.cc loss_settings.cc
          run_folder.cc schedule.cc training_graph.cc
  USES dataset runtime)
nightglass_hot_sources(canvas.cc)
