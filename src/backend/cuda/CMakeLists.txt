if(NOT NIGHTGLASS_HAS_CUDA)
  target_sources(nightglass_backend PRIVATE absent.cc)
  return()
endif()

# A target of their own, so that the kernels get no flags meant for the host's compiler.
add_library(nightglass_cuda_kernels OBJECT
  kernels/convolution.cu kernels/depthwise.cu kernels/frames.cu kernels/hopper.cu kernels/stem.cu kernels/weight_gradient.cu kernels/layer_gradients.cu
  kernels/layers.cu kernels/trainable_weights.cu kernels/losses.cu kernels/nms.cu kernels/generic.cu kernels/per_channel.cu
  kernels/pictures.cu kernels/collages.cu kernels/first_layer_gradient.cu kernels/hopper_gradient.cu kernels/updates.cu)
target_include_directories(nightglass_cuda_kernels PRIVATE $<TARGET_PROPERTY:nightglass_backend,INCLUDE_DIRECTORIES>)
target_compile_options(nightglass_cuda_kernels PRIVATE
  -Wno-deprecated-gpu-targets -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers $<$<BOOL:${NIGHTGLASS_WERROR}>:-Werror=all-warnings>)
set_target_properties(nightglass_cuda_kernels PROPERTIES UNITY_BUILD OFF)
if(NIGHTGLASS_CUDA_FOR_CHECKS)
  set_source_files_properties(kernels/convolution.cu kernels/weight_gradient.cu
    PROPERTIES COMPILE_OPTIONS --generate-code=arch=compute_75,code=sm_75)
endif()
set_source_files_properties(kernels/collages.cu kernels/frames.cu kernels/nms.cu kernels/pictures.cu
  PROPERTIES COMPILE_OPTIONS --fmad=false)

target_sources(nightglass_backend PRIVATE
  card.cc gpu.cc device.cc handles.cc nms.cc queue.cc select_layer.cc select_gemm.cc
  select_hopper.cc gemm_weights.cc hopper_costs.cc hopper_job.cc hopper_tiling.cc
  collage_upload.cc select_weight_gradient.cc training_queue.cc
  select_stem.cc select_training_pair.cc select_training.cc tensor_maps.cc tiling.cc upload.cc $<TARGET_OBJECTS:nightglass_cuda_kernels>)
target_link_libraries(nightglass_backend PRIVATE CUDA::cudart_static)

# Only NCCL's header is needed here. Its library is loaded when several cards train together.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  message(STATUS "NCCL: its header in ${NCCL_INCLUDE_DIR}")
  target_sources(nightglass_backend PRIVATE communicator.cc)
  set_source_files_properties(communicator.cc TARGET_DIRECTORY nightglass_backend
    PROPERTIES INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "NCCL: left out, since nccl.h was not found. Cards will exchange through the host")
  target_sources(nightglass_backend PRIVATE communicator_absent.cc)
endif()
