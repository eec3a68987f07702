nightglass_module(SOURCES doctor.cc USES backend distributed download video)

if(NIGHTGLASS_HAS_CUDA)
  set(toolkit ${CUDAToolkit_VERSION})
  list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
endif()
target_compile_definitions(nightglass_doctor PRIVATE
  NIGHTGLASS_BUILD_TYPE="$<CONFIG>"
  NIGHTGLASS_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  NIGHTGLASS_TARGET="${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR}"
  NIGHTGLASS_TOOLKIT="${toolkit}"
  NIGHTGLASS_ARCHITECTURES="${architectures}")
