nightglass_module(SOURCES draw_folder.cc inputs.cc ordered_loop.cc pipeline.cc stages.cc video_stream.cc
  USES runtime video)
