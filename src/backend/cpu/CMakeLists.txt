find_package(hwy REQUIRED)

target_sources(nightglass_backend PRIVATE
  batch_norm.cc convolution.cc depthwise.cc device.cc direct.cc kernel.cc kernel_gradient.cc
  narrow.cc nms.cc panels.cc planes.cc queue.cc routines.cc winograd.cc)
target_link_libraries(nightglass_backend PRIVATE hwy::hwy)
