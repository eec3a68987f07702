#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <future>
#include <random>

#include "base/os_program.h"
#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kGainRuns = 10;

/// Takes the frame with this number, out of an endless series, to its results.
using FrameCall = std::function<void(std::size_t)>;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

template <class T>
T median(std::vector<T> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Tensor random_batch(const Shape& image, int batch) {
  Tensor tensor{.shape = {batch, image.channels, image.height, image.width}};
  tensor.values.resize(std::size_t{1} * batch * image.channels * image.height * image.width);
  std::minstd_rand random(1);
  std::ranges::generate(tensor.values, [&] { return std::uniform_real_distribution<float>()(random); });
  return tensor;
}

/// Differing camera frames of noise.
class Frames {
 public:
  static constexpr Size kSize{1280, 720};
  static constexpr std::size_t kCount = 4;

  explicit Frames(const Shape& input) : channels_(input.channels == 1 ? 3 : input.channels), bytes_(kCount * stride()) {
    std::minstd_rand random(2);
    std::ranges::generate(bytes_, [&] { return static_cast<std::uint8_t>(random() >> 8); });
  }

  ImageView operator[](std::size_t number) const {
    return {.data = &bytes_[number % kCount * stride()],
            .width = kSize.width,
            .height = kSize.height,
            .channels = channels_};
  }

 private:
  std::size_t stride() const { return std::size_t{1} * kSize.width * kSize.height * channels_; }

  int channels_;
  std::vector<std::uint8_t> bytes_;
};

/// The best score of each box that has one above the threshold.
std::vector<float> passing_scores(const Prediction& prediction, float threshold) {
  std::vector<float> best;
  for (const Candidate& candidate : prediction.decode({.threshold = threshold})) {
    const auto score = std::ranges::max_element(candidate.scores);
    if (score != candidate.scores.end() && *score > 0) best.push_back(*score);
  }
  return best;
}

/// The threshold that about 200 boxes pass, as in a busy scene. At a fixed one, noise would give none or thousands.
float busy_threshold(const Prediction& prediction) {
  constexpr std::size_t kWanted = 200;
  // From the top down, since decoding every box takes more memory than the network does.
  for (int halvings = 1; halvings < 100; ++halvings) {
    std::vector<float> scores = passing_scores(prediction, std::ldexp(1.0F, -halvings));
    if (scores.size() <= kWanted) continue;
    std::ranges::nth_element(scores, scores.begin() + kWanted, std::greater());
    return scores[kWanted];
  }
  return 0;
}

Workload choose_workload(const Model& model, const Frames& frames) {
  std::vector<float> thresholds(Frames::kCount);
  for (std::size_t i = 0; i < Frames::kCount; ++i) thresholds[i] = busy_threshold(model.predict(frames[i]));
  const float threshold = median(thresholds);
  std::vector<std::size_t> counts(Frames::kCount);
  for (std::size_t i = 0; i < Frames::kCount; ++i)
    counts[i] = passing_scores(model.predict(frames[i]), threshold).size();
  return {threshold, static_cast<int>(median(counts))};
}

double median_frame_ms(const FrameCall& call, int runs) {
  constexpr std::size_t kWarmUps = 3;
  for (std::size_t i = 0; i < kWarmUps; ++i) call(i);
  std::vector<double> times(runs);
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Clock::time_point start = Clock::now();
    call(kWarmUps + i);
    times[i] = milliseconds_since(start);
  }
  return median(times);
}

/// The frames a second of `callers` threads that call without pause for `duration`, and at least once each.
double sustained_rate(const FrameCall& call, int callers, std::chrono::duration<double> duration) {
  const Clock::time_point start = Clock::now();
  const auto keep_calling = [&](std::size_t first) {
    std::size_t calls = 0;
    do {
      call(first + calls++);
    } while (Clock::now() - start < duration);
    return calls;
  };
  std::vector<std::future<std::size_t>> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller)
    threads.push_back(std::async(std::launch::async, keep_calling, caller));
  std::size_t calls = 0;
  for (auto& thread : threads) calls += thread.get();
  return 1000 * static_cast<double>(calls) / milliseconds_since(start);
}

void time_network(const Model& model, const BenchRequest& request, BenchReport& report) {
  Timing timing = model.time_forward(random_batch(model.info().input, request.batch), request.timing);
  report.network_ms = median(timing.milliseconds);
  report.images_per_second = 1000 * request.batch / report.network_ms;
  report.steps = std::move(timing.steps);
}

void time_frames(const Model& model, const BenchRequest& request, BenchReport& report) {
  const Frames frames(model.info().input);
  FrameCall call = [&](std::size_t number) { model.classify(frames[number]); };
  if (model.info().detector) {
    report.workload = choose_workload(model, frames);
    call = [&](std::size_t number) { model.detect(frames[number], {.threshold = report.workload->threshold}); };
  }
  report.frame = Frames::kSize;
  report.frame_ms = median_frame_ms(call, request.timing.runs);
  if (request.callers > 0) {
    sustained_rate(call, request.callers, 300ms);  // makes the contexts that overlapping callers need
    const std::chrono::duration<double, std::milli> as_long_as_the_runs(report.frame_ms * request.timing.runs);
    report.images_per_second = sustained_rate(call, request.callers, 1s + as_long_as_the_runs);
  }
}

BenchReport time_model(const ModelChoice& choice, const BenchRequest& request) {
  const Model model = load_model(choice);
  if (model.info().seeded_weights) note("No weights were found, so seeded ones are timed");
  if (model.info().made_up_calibration) note("No calibration was found, so a made-up one is timed");

  BenchReport report{
      .model = model.info(), .batch = request.batch, .callers = request.callers, .runs = request.timing.runs};
  time_network(model, request, report);
  time_frames(model, request, report);
  report.peak_resident_bytes = os::peak_resident_bytes();
  return report;
}

std::vector<double> network_times(const ModelChoice& choice, int batch, int runs) {
  const Model model = Model::load(choice.path, choice.options);
  return model.time_forward(random_batch(model.info().input, batch), {.runs = runs}).milliseconds;
}

/// For each of the CPU's lower precisions that can run the model. `time` gives milliseconds, as it gave `fp32_ms`.
std::vector<PrecisionGain> time_lower_precisions(ModelChoice choice, double fp32_ms,
                                                 const std::function<double(const ModelChoice&)>& time) {
  choice.options.device = "cpu";
  choice.options.make_up_calibration = true;
  std::vector<PrecisionGain> gains;
  for (const char* precision : {"bf16", "int8"}) {
    choice.options.precision = precision;
    try {
      const double milliseconds = time(choice);
      gains.push_back({precision, milliseconds, fp32_ms / milliseconds});
    } catch (const Error&) {
      continue;  // the processor lacks it, or the user would be told what is wrong on asking for it
    }
  }
  return gains;
}

}  // namespace

std::vector<PrecisionGain> time_demo_precisions() try {
  // The fastest run, since a busy machine can spoil most of so few.
  const auto time = [](const ModelChoice& choice) { return std::ranges::min(network_times(choice, 1, kGainRuns)); };
  const ModelChoice demo{"demo", {.device = "cpu", .precision = "fp32", .threads = 1}};
  return time_lower_precisions(demo, time(demo), time);
} catch (const Error&) {
  return {};  // `doctor` has more to say than this
}

Status execute(const BenchRequest& request, Format format) {
  ModelChoice choice = request.model;
  choice.options.seed_missing_weights = 1;
  choice.options.make_up_calibration = true;
  BenchReport report = time_model(choice, request);
  if (choice.options.precision == "auto" && report.model.device == "cpu" && report.model.precision == "fp32") {
    report.gains = time_lower_precisions(choice, report.network_ms, [&](const ModelChoice& lower) {
      return median(network_times(lower, request.batch, std::min(report.runs, kGainRuns)));
    });
  }
  print_report(report, format);
  return Status::success;
}

}  // namespace nightglass::cli
