#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/strings.h"
#include "nightglass/nightglass.h"

// What the commands find. Each can be written for people or for programs.
namespace nightglass::cli {

/// A frame's place in its video.
struct Moment {
  std::int64_t frame = 0;
  double time = 0;
  std::optional<std::int64_t> dropped{};  ///< If it is live.
};

/// The image or frame that a report is about.
struct Subject {
  std::string source{};
  Size size{};
  std::optional<Moment> moment{};
  std::filesystem::path drawn{};
};

struct DetectReport : Subject {
  std::vector<Detection> detections{};
  std::vector<TrackId> track_ids{};  ///< None, or one for each detection.
  ObjectCounts counts{};
  std::vector<std::filesystem::path> crops{};  ///< None, or one for each detection.
  std::filesystem::path labels{};
};

struct ClassifyReport : Subject {
  std::vector<Classification> classes{};
};

/// An input that failed.
struct FailureReport {
  std::string source{};
  std::string error{};
};

struct RunReport {
  struct Output {
    std::filesystem::path path{};
    std::vector<std::int64_t> shape{};
  };
  std::vector<Output> outputs{};
};

/// A threshold that gives suppression a realistic amount of work.
struct Workload {
  float threshold = 0;
  int candidates = 0;  ///< Boxes that pass it in a typical frame.
};

/// What a lower precision would do for a network on this machine's CPU.
struct PrecisionGain {
  std::string precision{};
  double network_ms = 0;
  double speedup = 0;  ///< Over fp32.
};

struct BenchReport {
  ModelInfo model{};
  int batch = 1;
  int callers = 0;
  int runs = 0;
  double network_ms = 0;
  Size frame{};
  double frame_ms = 0;
  std::optional<Workload> workload{};  ///< For a detector.
  double images_per_second = 0;
  std::size_t peak_resident_bytes = 0;
  std::vector<StepTiming> steps{};
  std::vector<PrecisionGain> gains{};
};

struct EvalReport {
  Evaluation evaluation{};
  float iou = 0;
  float threshold = 0;
};

struct AnchorsReport {
  Anchors found{};
  Size size{};
};

struct DoctorReport {
  SystemReport system{};
  std::vector<PrecisionGain> gains{};  ///< For the embedded model.
};

using Report = std::variant<DetectReport, ClassifyReport, FailureReport, RunReport, ModelInfo, BenchReport, CheckReport,
                            TrainResult, EvalReport, AnchorsReport, KnownModel, std::vector<KnownModel>, DoctorReport,
                            OnnxFile, CalibrationFile, PreparedRun>;

/// Whole lines, safe to show on a terminal.
std::string to_text(const Report& report);
/// One line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite become null.
std::string to_json(const Report& report);

/// The counts at the end of a video, in whole lines.
std::string counts_text(const ObjectCounts& counts);

/// "cpu (AMD EPYC, AVX2), fp32, 2 threads"
std::string describe_device(const ModelInfo& model);

}  // namespace nightglass::cli
