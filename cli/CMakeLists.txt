find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# A library, so that the Python package can be the command too. It sees the public headers and none of src/.
add_library(nightglass_cli STATIC
  arguments.cc bench.cc command.cc console.cc datasets.cc drawn_names.cc images.cc json.cc pipeline.cc
  platform_${NIGHTGLASS_OS}.cc pull.cc sources.cc text.cc train.cc videos.cc)
nightglass_windows_sources(platform_windows.cc)
target_include_directories(nightglass_cli INTERFACE .)
target_link_libraries(nightglass_cli
  PUBLIC nightglass_settings
  PRIVATE $<LINK_ONLY:nightglass_api> CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
nightglass_embed(nightglass_cli command_demo_picture ${PROJECT_SOURCE_DIR}/models/demo/demo.jpg)

add_executable(nightglass_command main.cc)
set_target_properties(nightglass_command PROPERTIES OUTPUT_NAME nightglass)
target_link_libraries(nightglass_command PRIVATE nightglass_cli)
install(TARGETS nightglass_command)
