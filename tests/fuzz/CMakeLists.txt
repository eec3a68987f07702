if(NOT NIGHTGLASS_FUZZ)
  # Never built. It tells the linter how the files compile.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL binary.cc harness.cc model.cc text.cc)
  target_link_libraries(fuzz_sources PRIVATE nightglass_train)
  set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF)
  return()
endif()

find_package(nlohmann_json REQUIRED)
add_library(fuzz_harness OBJECT harness.cc)
target_link_libraries(fuzz_harness PUBLIC nightglass_formats)

# Two parsers are compiled by themselves, since their modules would bring most of the library along.
add_executable(model_fuzzer model.cc)
add_executable(text_fuzzer text.cc ${PROJECT_SOURCE_DIR}/src/dataset/annotations.cc)
add_executable(binary_fuzzer binary.cc ${PROJECT_SOURCE_DIR}/src/train/checkpoint.cc)
target_link_libraries(text_fuzzer PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(binary_fuzzer PRIVATE nightglass_media)
foreach(fuzzer model_fuzzer text_fuzzer binary_fuzzer)
  target_link_libraries(${fuzzer} PRIVATE fuzz_harness nightglass_formats)
  target_include_directories(${fuzzer} PRIVATE $<TARGET_PROPERTY:nightglass_train,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()
