nightglass_module(SOURCES blueprint.cc context.cc fit.cc program.cc scheduler.cc USES backend passes)
