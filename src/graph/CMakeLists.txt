nightglass_module(SOURCES gradients.cc graph.cc shapes.cc USES ops)
