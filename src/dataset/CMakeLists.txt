find_package(nlohmann_json REQUIRED)

nightglass_module(
  SOURCES anchors.cc annotations.cc average_precision.cc check.cc dataset.cc plot.cc
  USES detect formats media
  LIBRARIES nlohmann_json::nlohmann_json)
# A fused multiply-add would move COCO's thresholds, and a seed's anchors, in the last digit.
set_source_files_properties(anchors.cc average_precision.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
