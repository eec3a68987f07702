nightglass_module(USES base)
