find_package(CLI11 REQUIRED)

# A library, so that the Python package can be the command too.
add_library(nightglass_cli STATIC
  arguments.cc bench.cc command.cc datasets.cc detect.cc detect_video.cc pull.cc quantize.cc train.cc)
target_include_directories(nightglass_cli INTERFACE . PRIVATE ..)
target_link_libraries(nightglass_cli PUBLIC nightglass_apps_common PRIVATE CLI11::CLI11)
if(TARGET nightglass_serve)
  target_sources(nightglass_cli PRIVATE serve_command.cc)
  target_link_libraries(nightglass_cli PRIVATE nightglass_serve)
else()
  target_sources(nightglass_cli PRIVATE serve_absent.cc)
endif()
nightglass_embed(nightglass_cli command_demo_picture ${PROJECT_SOURCE_DIR}/models/demo/demo.jpg)

add_executable(nightglass_command main.cc)
set_target_properties(nightglass_command PROPERTIES OUTPUT_NAME nightglass)
target_link_libraries(nightglass_command PRIVATE nightglass_cli)
install(TARGETS nightglass_command)
