nightglass_module(HOT SOURCES fold.cc memory_plan.cc placement.cc quantize.cc rewrite.cc tensor_types.cc USES graph)
