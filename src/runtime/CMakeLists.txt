nightglass_module(
  SOURCES binding.cc execution_plan.cc context.cc detect_options.cc fit.cc image_requests.cc load.cc
          model_images.cc model_tensors.cc program.cc scheduler.cc steps.cc
  USES backend download media)
