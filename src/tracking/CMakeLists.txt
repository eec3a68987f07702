nightglass_module(HOT SOURCES assignment.cc counter.cc tracker.cc USES base)
