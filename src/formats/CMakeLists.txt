# The static library, so that no program needs another shared one.
find_path(PUGIXML_INCLUDE_DIR pugixml.hpp REQUIRED)
find_library(PUGIXML_LIBRARY NAMES libpugixml.a pugixml NAMES_PER_DIR REQUIRED)

nightglass_module(LOOPS
  SOURCES calibration.cc cfg.cc darknet.cc data_file.cc file_kind.cc heads.cc image_list.cc initial_weights.cc labels.cc
          layers.cc model_files.cc names.cc network.cc network_builder.cc npy.cc paths.cc seeded.cc text.cc
          voc.cc vocabulary.cc weights.cc
  USES graph
  LIBRARIES ${PUGIXML_LIBRARY})
target_include_directories(nightglass_formats SYSTEM PRIVATE ${PUGIXML_INCLUDE_DIR})
foreach(part cfg weights names)
  nightglass_embed(nightglass_formats demo_${part} ${PROJECT_SOURCE_DIR}/models/demo/demo.${part})
endforeach()
# A fused multiply-add would round the seeded values differently.
set_source_files_properties(seeded.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
nightglass_hot_sources(seeded.cc)
