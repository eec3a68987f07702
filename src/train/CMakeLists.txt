nightglass_module(
  SOURCES augment.cc canvas.cc checkpoint.cc feed.cc initial_weights.cc learner.cc learner_step.cc loader.cc
          loss_settings.cc run_folder.cc schedule.cc training_graph.cc
  USES dataset runtime)
nightglass_hot_sources(canvas.cc)
# Else a comparison of floats may raise a flag, and its loop is not vectorised.
set_property(SOURCE canvas.cc APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
