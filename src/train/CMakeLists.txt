nightglass_module(
  SOURCES augment.cc batch_uploader.cc canvas.cc canvas_rows.cc check.cc checkpoint.cc checkpoint_saver.cc
          device_trainer.cc device_trainer_step.cc fit_checks.cc gradient_reducer.cc history.cc job_identity.cc
          loader.cc loss_settings.cc picture_store.cc rank_consistency.cc rank_placement.cc run_folder.cc
          darknet_dataset.cc detection_heads.cc fitted_anchors.cc input_size.cc prepare.cc prepared_files.cc recipe.cc
          schedule.cc trainer.cc trainer_state.cc training_graph.cc training_plan.cc training_run.cc
          model_checks.cc run_inputs.cc transfer_weights.cc validator.cc
  USES distributed eval
  LIBRARIES hwy::hwy)
nightglass_hot_sources(canvas.cc canvas_rows.cc)
# These give the same bytes as a GPU, and their loops are vectorised. See ops/collage.h.
set_property(SOURCE canvas.cc canvas_rows.cc APPEND PROPERTY
  COMPILE_OPTIONS -ffp-contract=off -fno-trapping-math -ftree-vectorize)
