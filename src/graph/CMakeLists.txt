nightglass_module(SOURCES graph.cc shapes.cc USES ops)
