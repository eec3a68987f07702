#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nightglass/dataset.h"
#include "nightglass/labels.h"
#include "nightglass/model.h"
#include "nightglass/onnx.h"
#include "nightglass/quantize.h"
#include "nightglass/train.h"
#include "nightglass/video.h"

// What a command line can ask for.
namespace nightglass::cli {

struct ModelChoice {
  std::filesystem::path path{};
  LoadOptions options{};
};

struct Inputs {
  std::vector<std::string> paths{};  ///< As typed. None stands for the demo's own picture.
  ReadOptions options{};
  VideoOptions video{};
  std::int64_t most_frames = 0;  ///< Of each video. 0 takes all.
};

struct DetectRequest {
  ModelChoice model{};
  Inputs inputs{};
  DetectOptions options{};
  std::filesystem::path draw{};
  std::filesystem::path crops{};
  std::filesystem::path labels{};
  std::optional<LabelFormat> label_format{};
};

struct ClassifyRequest {
  ModelChoice model{};
  Inputs inputs{};
  ClassifyOptions options{};
};

struct RunRequest {
  ModelChoice model{};
  std::filesystem::path input{};
  std::filesystem::path output{};
};

struct ExportRequest {
  ModelChoice model{};  ///< Only its files.
  std::filesystem::path output{};
  OnnxOptions options{};
};

struct QuantizeRequest {
  ModelChoice model{};  ///< Only its files.
  std::vector<std::string> inputs{};
  std::filesystem::path output{};
  QuantizeOptions options{};
};

struct InfoRequest {
  ModelChoice model{};
};

struct BenchRequest {
  ModelChoice model{};
  TimingOptions timing{};
  int batch = 1;
  int callers = 0;  ///< 0 leaves that measurement out.
};

struct CheckRequest {
  std::filesystem::path data{};
  std::filesystem::path cfg{};
  CheckOptions options{};
};

struct TrainRequest {
  std::filesystem::path data{};
  std::filesystem::path model{};
  TrainOptions options{};
  int iterations = 0;  ///< 0 leaves the cfg's, or derives them.
};

struct PrepareRequest : TrainRequest {};

struct EvalRequest {
  std::filesystem::path data{};
  ModelChoice model{};
  EvaluateOptions options{};
};

struct AnchorsRequest {
  std::filesystem::path data{};
  AnchorOptions options{};
};

struct PullRequest {
  std::vector<std::string> names{};
  std::string mirror{};
  bool list = false;
};

struct ServeRequest {
  std::vector<std::string> models{};
  LoadOptions load{};
  DetectOptions detect{};  ///< For requests that do not choose.
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> api_key{};
  std::filesystem::path tls_certificate{};
  std::filesystem::path tls_key{};
  std::size_t queue = 64;
  std::size_t max_connections = 4096;
  std::size_t max_body = std::size_t{64} << 20;
  std::optional<std::size_t> max_buffered{};
  std::int64_t max_pixels = 64'000'000;
  std::chrono::duration<double> timeout{30};
  std::chrono::duration<double> client_timeout{60};

  std::size_t buffered_bytes() const { return max_buffered.value_or(std::max(std::size_t{256} << 20, 2 * max_body)); }
};

struct DoctorRequest {};

enum class Format { text, json };

}  // namespace nightglass::cli
