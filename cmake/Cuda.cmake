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

# Machine code for Turing, Ampere, Ada and Hopper. The driver compiles the PTX for later cards.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90a-real;90-virtual" CACHE STRING "The cards to compile for")
endif()
# The kernels that have other branches for older cards are then compiled for Turing as well.
if(NIGHTGLASS_CUDA_FOR_CHECKS)
  set(CMAKE_CUDA_ARCHITECTURES "90a-real")
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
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
