nightglass_module(SOURCES binding.cc blueprint.cc context.cc fit.cc program.cc scheduler.cc USES backend passes)
