# What `nightglass`, its server and `darknet` share: the console, signals, and reports as text and as JSON.
add_library(nightglass_cli_common STATIC console.cc json.cc platform_${NIGHTGLASS_OS}.cc text.cc)
nightglass_windows_sources(platform_windows.cc)
target_include_directories(nightglass_cli_common INTERFACE .)
target_link_libraries(nightglass_cli_common
  PUBLIC nightglass_settings fmt::fmt Threads::Threads
  PRIVATE $<LINK_ONLY:nightglass_api> nlohmann_json::nlohmann_json)
