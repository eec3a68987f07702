# What `nightglass`, its server and `darknet` share: the console, and reports as text and as JSON.
add_library(nightglass_apps_common STATIC console.cc report_json.cc report_text.cc)
target_include_directories(nightglass_apps_common INTERFACE .)
target_link_libraries(nightglass_apps_common
  PUBLIC nightglass_base nlohmann_json::nlohmann_json
  PRIVATE $<LINK_ONLY:nightglass_engine>)
