if(TARGET nightglass_opencl_kernels)
  nightglass_test(opencl SOURCES batches_test.cc opencl_test.cc LIBRARIES conformance_support nightglass_engine)
endif()
