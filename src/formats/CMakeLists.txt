nightglass_module(USES graph)
