nightglass_module(SOURCES ordered_loop.cc pipeline.cc stages.cc video_stream.cc USES runtime video)
