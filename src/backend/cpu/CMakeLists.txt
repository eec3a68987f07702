target_sources(nightglass_backend PRIVATE
  batch_norm.cc convolution.cc depthwise.cc device.cc im2col.cc kernel.cc weight_gradient.cc
  narrow.cc nms.cc packed_colour.cc planes.cc pointwise.cc queue.cc microkernels.cc separable.cc
  winograd/convolution.cc winograd/tiling.cc
  lowp/amx.cc lowp/direct.cc lowp/microkernels.cc lowp/panels.cc lowp/resampling.cc lowp/winograd.cc)
target_link_libraries(nightglass_backend PRIVATE hwy::hwy)
# They include themselves once for each instruction set.
set_source_files_properties(packed_colour.cc microkernels.cc lowp/microkernels.cc TARGET_DIRECTORY nightglass_backend PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
if(NIGHTGLASS_SANITIZE)
  # These checks keep the register tiles in memory, which makes them ten times slower. Every access is still checked.
  set_source_files_properties(microkernels.cc lowp/microkernels.cc TARGET_DIRECTORY nightglass_backend PROPERTIES
    COMPILE_OPTIONS "-O2;-fno-sanitize-address-use-after-scope;-fno-sanitize=alignment,null,object-size,pointer-overflow")
endif()
