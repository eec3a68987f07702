nightglass_module(SOURCES datasets.cc combined_nms.cc images.cc load.cc tensors.cc trainer.cc USES dataset formats media runtime train)
set_source_files_properties(load.cc PROPERTIES COMPILE_DEFINITIONS NIGHTGLASS_VERSION="${PROJECT_VERSION}")
