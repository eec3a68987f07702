nightglass_module(SOURCES video_stream.cc USES runtime video)
