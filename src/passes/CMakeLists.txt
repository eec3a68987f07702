nightglass_module(HOT SOURCES fold.cc memory_plan.cc placement.cc rewrite.cc USES graph)
