find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)

set(NIGHTGLASS_SHARED ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "The folder with reference/zoo and data. Tests that need it are skipped without it")

add_library(test_support STATIC support/files.cc)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC nightglass_base GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
set_source_files_properties(support/files.cc PROPERTIES COMPILE_DEFINITIONS
  "NIGHTGLASS_TEST_DATA=\"${CMAKE_CURRENT_SOURCE_DIR}/data\";NIGHTGLASS_SHARED=\"${NIGHTGLASS_SHARED}\"")

# nightglass_test(NAME SOURCES ... LIBRARIES ...) builds bin/NAME_test.
function(nightglass_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE test_support ${ARG_LIBRARIES})
  # The time goes into compiling the tests, not into their own code.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  # Tests leave the user's cache alone. PoCL would also compile every kernel a second time to fill it.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT NIGHTGLASS_CACHE=/dev/null)
endfunction()

add_subdirectory(formats)
add_subdirectory(media)
add_subdirectory(conformance)
add_subdirectory(cuda)
add_subdirectory(dataset)
add_subdirectory(decoding)
add_subdirectory(inputs)
add_subdirectory(package)
add_subdirectory(passes)
add_subdirectory(pipeline)
add_subdirectory(runtime)
add_subdirectory(nms)
add_subdirectory(opencl)
add_subdirectory(tracking)
add_subdirectory(train)
