nightglass_module(SOURCES combined_nms.cc USES backend)
