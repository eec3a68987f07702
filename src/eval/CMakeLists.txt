find_package(nlohmann_json REQUIRED)

nightglass_module(
  SOURCES annotations.cc average_precision.cc eval_set.cc evaluate.cc plot.cc
  USES dataset
  LIBRARIES nlohmann_json::nlohmann_json)
# A fused multiply-add would move COCO's thresholds in the last digit.
set_source_files_properties(average_precision.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
