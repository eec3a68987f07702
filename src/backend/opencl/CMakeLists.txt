# Only the headers are needed. The library is loaded at run time.
option(NIGHTGLASS_OPENCL "Build the OpenCL back end if its headers are there" ON)
find_path(OPENCL_INCLUDE_DIR CL/cl.h)
if(NOT NIGHTGLASS_OPENCL OR NOT OPENCL_INCLUDE_DIR)
  message(STATUS "The OpenCL back end is left out. It needs NIGHTGLASS_OPENCL and CL/cl.h (opencl-c-headers)")
  target_sources(nightglass_backend PRIVATE absent.cc)
  return()
endif()

add_library(nightglass_opencl_kernels OBJECT)
foreach(name blocks combined_nms common detection gemm layers losses mma panels portable reductions sampling selection
    step tile)
  nightglass_embed(nightglass_opencl_kernels ${name}_cl ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.cl)
endforeach()
foreach(name activation box box_losses derivatives evaluate head losses operands reductions sampling softmax)
  nightglass_embed(nightglass_opencl_kernels ${name}_h ${PROJECT_SOURCE_DIR}/src/ops/${name}.h)
endforeach()

target_sources(nightglass_backend PRIVATE
  accelerator.cc declarations.cc device.cc driver.cc host_buffer.cc nms.cc programs.cc queue.cc select_gemm.cc
  select_step.cc stream.cc tiling.cc upload.cc $<TARGET_OBJECTS:nightglass_opencl_kernels>)
target_include_directories(nightglass_backend SYSTEM PUBLIC ${OPENCL_INCLUDE_DIR})
