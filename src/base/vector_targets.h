#pragma once

// The SIMD instruction sets that Highway compiles a file for. This comes before Highway's headers.

// Register tiles need vectors of a known size, processors without SSE4 are too rare to tune for, and the kernels choose
// among the extensions of AVX-512 themselves.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#if defined(__aarch64__)
// Every such processor has NEON, but Highway would choose it only with AES, which a Raspberry Pi 4 lacks.
#define HWY_COMPILE_ONLY_STATIC
#endif

#include <hwy/detect_targets.h>

// Older versions do not know these two.
#ifndef HWY_NEON_WITHOUT_AES
#define HWY_NEON_WITHOUT_AES 0
#endif
#ifndef HWY_EMU128
#define HWY_EMU128 0
#endif

#define NG_TARGET_IS_NEON (HWY_ARCH_ARM_A64 && (HWY_TARGET & (HWY_NEON | HWY_NEON_WITHOUT_AES)) != 0)
