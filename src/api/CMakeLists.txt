nightglass_module(
  SOURCES combined_nms.cc darknet.cc datasets.cc images.cc load.cc onnx.cc seat.cc tensors.cc train.cc trainer.cc
          video.cc
  USES dataset download formats media onnx runtime train video)
set_source_files_properties(load.cc PROPERTIES COMPILE_DEFINITIONS NIGHTGLASS_VERSION="${PROJECT_VERSION}")
