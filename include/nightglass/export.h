#pragma once

// Marks what the shared library exports; everything else is hidden.
#if defined(_WIN32) && defined(NIGHTGLASS_EXPORTS)
#define NIGHTGLASS_API __declspec(dllexport)
#elif defined(_WIN32)
#define NIGHTGLASS_API
#else
#define NIGHTGLASS_API __attribute__((visibility("default")))
#endif
