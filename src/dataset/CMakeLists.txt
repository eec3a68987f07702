find_package(nlohmann_json REQUIRED)
# The static library, so that no program needs another shared one.
find_path(YAML_INCLUDE_DIR yaml.h REQUIRED)
find_library(YAML_LIBRARY NAMES libyaml.a yaml NAMES_PER_DIR REQUIRED)

nightglass_module(
  SOURCES anchors.cc coco_file.cc coco_layout.cc coco_tables.cc copies.cc darknet_list.cc dataset.cc
          examples.cc file_index.cc folder_layout.cc hold_out.cc labelled_folder.cc layout.cc list_layout.cc
          locator.cc read.cc split_record.cc yaml_file.cc yaml_layout.cc
  USES pipeline
  LIBRARIES nlohmann_json::nlohmann_json ${YAML_LIBRARY})
target_include_directories(nightglass_dataset SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_compile_definitions(nightglass_dataset PRIVATE YAML_DECLARE_STATIC)
# A fused multiply-add would move a seed's anchors in the last digit.
set_source_files_properties(anchors.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
nightglass_hot_sources(copies.cc)
