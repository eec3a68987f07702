find_package(nlohmann_json REQUIRED)

nightglass_module(
  SOURCES annotations.cc average_precision.cc confusion.cc eval_set.cc evaluate.cc plot.cc
          report.cc report_data.cc suspect_labels.cc thresholds.cc thumbnail.cc
  USES dataset
  LIBRARIES nlohmann_json::nlohmann_json)
foreach(kind html css)
  nightglass_embed(nightglass_eval report_${kind} ${CMAKE_CURRENT_SOURCE_DIR}/page/report.${kind})
endforeach()
foreach(script elements charts tables pictures main)
  nightglass_embed(nightglass_eval report_${script}_js ${CMAKE_CURRENT_SOURCE_DIR}/page/${script}.js)
endforeach()
# A fused multiply-add would move COCO's thresholds in the last digit.
set_source_files_properties(average_precision.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
