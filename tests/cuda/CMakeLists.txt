if(NIGHTGLASS_HAS_CUDA)
  nightglass_test(cuda SOURCES host_test.cc defaults_test.cc card_test.cc graphs_test.cc kernels_test.cc
    LIBRARIES conformance_support nightglass_engine nightglass_backend CUDA::cudart_static)
endif()
