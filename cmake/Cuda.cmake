# Enables CUDA if it is wanted and the toolkit is there, and says so in NIGHTGLASS_HAS_CUDA.
set(NIGHTGLASS_HAS_CUDA OFF)
if(NOT NIGHTGLASS_CUDA)
  message(STATUS "CUDA back end: left out, since NIGHTGLASS_CUDA is off")
  return()
endif()

find_package(CUDAToolkit 12.0 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "CUDA back end: left out, since no CUDA toolkit of version 12 or later was found")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
endif()

if(NIGHTGLASS_CUDA_FOR_CHECKS)
  # The kernels that have other branches for older cards are then compiled for Turing as well.
  set(CMAKE_CUDA_ARCHITECTURES "90a-real")
elseif(DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "The cards to compile for")
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  if(NIGHTGLASS_CUDA_OWN_CARDS)
    find_program(NVIDIA_SMI nvidia-smi)  # remembered, since sudo has another PATH
    execute_process(COMMAND ${NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE cards RESULT_VARIABLE failure ERROR_QUIET)
    if(failure)
      set(cards "")
    endif()
    string(REPLACE "." "" cards "${cards}")
    string(REGEX MATCHALL "[0-9]+" cards "${cards}")
    nightglass_own_architectures(CMAKE_CUDA_ARCHITECTURES "${known}" "${cards}")
  else()
    nightglass_all_architectures(CMAKE_CUDA_ARCHITECTURES "${known}" "${CMAKE_SYSTEM_PROCESSOR}")
  endif()
endif()

# Older versions of CMake refuse the suffix of 90a while they try the compiler, though they pass it on later.
set(nightglass_architectures ${CMAKE_CUDA_ARCHITECTURES})
if(nightglass_architectures)
  string(REGEX REPLACE "([0-9])[af]" "\\1" CMAKE_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
endif()
enable_language(CUDA)
if(nightglass_architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${nightglass_architectures})
endif()

set(CMAKE_CUDA_STANDARD 20)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # CMake knows the flag from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(NIGHTGLASS_HAS_CUDA ON)
message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, architectures ${CMAKE_CUDA_ARCHITECTURES}")
