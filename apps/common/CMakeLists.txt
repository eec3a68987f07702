# What `nightglass`, its server and `darknet` share: the console, signals, and reports as text and as JSON.
add_library(nightglass_apps_common STATIC console.cc json.cc platform_${NIGHTGLASS_OS}.cc text.cc)
nightglass_windows_sources(platform_windows.cc)
target_include_directories(nightglass_apps_common INTERFACE .)
target_link_libraries(nightglass_apps_common
  PUBLIC nightglass_base
  PRIVATE $<LINK_ONLY:nightglass_engine> nlohmann_json::nlohmann_json)
