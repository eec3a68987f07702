# Cross-compiles for 64-bit Arm with Debian's g++-aarch64-linux-gnu, and runs the tests under qemu-user.
# The libraries are those unpacked in NIGHTGLASS_ARM_ROOT, as scripts/test-arm does, or else Debian's :arm64 packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NIGHTGLASS_ARM_ROOT)

set(arm_libraries ${NIGHTGLASS_ARM_ROOT}/usr/lib/aarch64-linux-gnu:${NIGHTGLASS_ARM_ROOT}/lib/aarch64-linux-gnu)
if(NIGHTGLASS_ARM_ROOT)
  set(CMAKE_FIND_ROOT_PATH ${NIGHTGLASS_ARM_ROOT})
  set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
  set(CMAKE_CXX_FLAGS_INIT "-isystem ${NIGHTGLASS_ARM_ROOT}/usr/include/aarch64-linux-gnu")
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${arm_libraries})
endif()
# The processor of a Raspberry Pi 4.
set(CMAKE_CROSSCOMPILING_EMULATOR
  qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=${arm_libraries})
