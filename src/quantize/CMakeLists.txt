nightglass_module(HOT
  SOURCES calibrate.cc equalize.cc float_layers.cc output_error.cc pictures.cc quantize.cc ranges.cc runner.cc
  USES eval)
