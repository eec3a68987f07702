#pragma once

#include <cstdint>

// Sizes past these are refused before anything is allocated. docs/files.md lists them for users.
namespace nightglass::limits {

inline constexpr std::int64_t kTextFileBytes = std::int64_t{256} << 20;
inline constexpr std::int64_t kTextFileLines = std::int64_t{1} << 23;
inline constexpr std::int64_t kImageFileBytes = std::int64_t{1} << 30;
inline constexpr std::int64_t kImagePixels = std::int64_t{1} << 28;
inline constexpr std::int64_t kLayers = 20'000;
inline constexpr std::int64_t kSourcesOfLayer = 256;
/// Per image. Kernels may index one image's tensor with an int, padding included.
inline constexpr std::int64_t kTensorElements = std::int64_t{1} << 30;
inline constexpr std::int64_t kParameterElements = std::int64_t{1} << 30;
inline constexpr int kClasses = 1 << 20;  ///< Of a dataset.
inline constexpr int kThreads = 1024;
inline constexpr int kBatch = 1024;

}  // namespace nightglass::limits
