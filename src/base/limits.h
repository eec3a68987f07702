#pragma once

#include <cstdint>

// Input past these is refused before anything is allocated for it. docs/limits.md lists them for users.
namespace nightglass::limits {

// Files
inline constexpr std::int64_t kTextFileBytes = std::int64_t{256} << 20;
inline constexpr std::int64_t kTextFileLines = std::int64_t{1} << 23;
inline constexpr std::int64_t kLineBytes = std::int64_t{1} << 20;
inline constexpr std::int64_t kAnnotationFileBytes = std::int64_t{1} << 30;
inline constexpr std::int64_t kVocFileBytes = std::int64_t{32} << 20;
inline constexpr std::int64_t kYamlFileBytes = std::int64_t{4} << 20;  ///< Also with its aliases written out.
inline constexpr int kNesting = 64;                                    ///< Of XML, YAML and JSON.
inline constexpr std::int64_t kCocoEntries = std::int64_t{1} << 23;    ///< Images, annotations and categories.
inline constexpr std::int64_t kImageFileBytes = std::int64_t{1} << 30;
/// A pipe has no size to ask for, so this much is held before one can be refused.
inline constexpr std::int64_t kPipeBytes = std::int64_t{256} << 20;
inline constexpr std::int64_t kDownloadBytes = std::int64_t{8} << 30;

// Pictures and their labels
inline constexpr std::int64_t kImagePixels = std::int64_t{1} << 28;
/// Each is a pass over the whole picture, so a small file with thousands could take hours. Encoders write ten.
inline constexpr int kJpegScans = 500;
inline constexpr int kBoxesOfImage = 100'000;
inline constexpr int kClasses = 1 << 20;

// Networks
inline constexpr std::int64_t kLayers = 20'000;
inline constexpr std::int64_t kSourcesOfLayer = 256;
inline constexpr int kAnchorsOfLayer = 1 << 14;
/// Of a window's size, stride, padding and dilation, so that kernels can compute positions in an int.
inline constexpr int kWindowStep = 1 << 14;
/// Per image. Kernels may index one image's tensor with an int, padding included.
inline constexpr std::int64_t kTensorElements = std::int64_t{1} << 30;
inline constexpr std::int64_t kParameterElements = std::int64_t{1} << 30;

// Calls
inline constexpr std::int64_t kArrayElements = std::int64_t{1} << 31;  ///< Of a .npy file, which holds a batch.
inline constexpr int kThreads = 1024;
inline constexpr int kBatch = 1024;

}  // namespace nightglass::limits
