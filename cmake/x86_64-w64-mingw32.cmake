# Cross-compiles for 64-bit Windows with Debian's g++-mingw-w64-x86-64-posix.
# The libraries are those under NIGHTGLASS_WINDOWS_ROOT, where scripts/windows-libraries puts them.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NIGHTGLASS_WINDOWS_ROOT)

set(CMAKE_FIND_ROOT_PATH ${NIGHTGLASS_WINDOWS_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
# A program then needs no DLL of the compiler's beside it.
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
