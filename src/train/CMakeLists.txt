nightglass_module(
  SOURCES initial_weights.cc learner.cc learner_step.cc loss_settings.cc schedule.cc training_graph.cc
  USES formats media runtime)
