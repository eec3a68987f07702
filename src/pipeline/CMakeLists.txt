nightglass_module(SOURCES crop_folder.cc draw_folder.cc frame_tracker.cc inputs.cc label_folder.cc label_formats.cc
  ordered_loop.cc output_names.cc pipeline.cc stages.cc video_stream.cc
  USES runtime tracking video)
