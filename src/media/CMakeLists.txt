nightglass_module(USES ops)
