nightglass_test(conformance
  SOURCES int8_test.cc layers_test.cc networks_test.cc overlap_test.cc random_graphs_test.cc
  LIBRARIES conformance_support nightglass_engine)

add_library(conformance_support STATIC harness.cc random_graph.cc)
target_link_libraries(conformance_support PUBLIC test_support nightglass_runtime)
