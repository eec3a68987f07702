#pragma once

// The SIMD instruction sets that Highway compiles a file for. This comes before Highway's headers.

// Register tiles need vectors of a known size, and processors without SSE4 are too rare to tune for.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#if defined(__aarch64__)
// Every such processor has NEON, but Highway would choose it only with AES, which a Raspberry Pi 4 lacks.
#define HWY_COMPILE_ONLY_STATIC
#endif
