// Three passes of the float network over the pictures. Each needs what the one before has found.

#include "quantize/calibrate.h"

#include <algorithm>
#include <map>

#include "passes/quantize.h"
#include "passes/tensor_types.h"
#include "quantize/equalize.h"
#include "quantize/ranges.h"
#include "quantize/runner.h"

namespace nightglass::calibration {
namespace {

/// Of each channel of a convolution's input, as it is and once rounded.
struct ChannelMeans {
  std::vector<double> exact;
  std::vector<double> rounded;
  std::size_t count = 0;

  explicit ChannelMeans(int channels) : exact(channels), rounded(channels) {}

  void add(std::span<const float> values, ops::Quantization rounding) {
    const float inverse = 1 / rounding.scale;
    const float offset = static_cast<float>(rounding.zero_point) + 0.5F;
    for (; !values.empty(); values = values.subspan(exact.size()), ++count) {
      for (std::size_t c = 0; c < exact.size(); ++c) {
        // Not `rounding.quantize`, which is a call into the C library for each value.
        const float level = values[c] * inverse + offset;
        exact[c] += values[c];
        rounded[c] += rounding.dequantize(static_cast<int>(level > 0 ? std::min(level, 255.F) : 0));
      }
    }
  }
};

/// Each filter's mean output without its bias, given the sums of `count` inputs. Padding is not allowed for.
std::vector<double> mean_outputs(const Graph& graph, const Node& node, std::span<const double> sums,
                                 std::size_t count) {
  const Parameter& kernel = graph.parameters[node.parameters[0]];
  const std::vector<float> weights = graph.read(node.parameters[0]);
  const std::size_t taps = kernel.columns / sums.size();
  std::vector<double> means(kernel.rows);
  for (auto weight = weights.begin(); double& mean : means) {
    for (const double sum : sums) {
      for (std::size_t tap = 0; tap < taps; ++tap) mean += *weight++ * sum;
    }
    mean /= static_cast<double>(count);
  }
  return means;
}

class Calibrator {
 public:
  explicit Calibrator(const Job& job) : job_(job), places_(passes::convolution_nodes(job.graph)) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      result_.convolutions.push_back({node(i).layer});
      if (std::get<ops::Convolution>(node(i).op).groups == 1) candidates_.push_back(i);
    }
  }

  Calibration run() {
    std::vector<ChannelRanges> ranges = find_channel_ranges();
    equalize(job_.graph, ranges, result_);
    Graph equalized = job_.graph;
    passes::apply_calibration(equalized, result_);
    Runner runner(job_.graph, result_, job_.threads, /*for_watching=*/true);
    choose_ranges(runner, equalized, ranges);
    correct_biases(runner, equalized);
    return std::move(result_);
  }

 private:
  const Node& node(std::size_t convolution) const { return job_.graph.nodes[places_[convolution]]; }

  /// One for each convolution, made from the number of its input's channels.
  template <class Statistics>
  std::vector<Statistics> for_each_input() const {
    std::vector<Statistics> all;
    all.reserve(places_.size());
    for (std::size_t i = 0; i < places_.size(); ++i) all.emplace_back(job_.graph.shapes[node(i).inputs[0]].channels);
    return all;
  }

  void watch_pictures(const std::string& pass, Runner& runner, Runner::Watcher watcher) const {
    job_.progress(pass, 0, job_.pictures.size());
    for (std::size_t done = 0; const Image& picture : job_.pictures) {
      runner.watch(picture, watcher);
      job_.progress(pass, ++done, job_.pictures.size());
    }
  }

  std::vector<ChannelRanges> find_channel_ranges() const {
    auto ranges = for_each_input<ChannelRanges>();
    Runner runner(job_.graph, result_, job_.threads, /*for_watching=*/true);
    watch_pictures("Balancing the channels", runner,
                   [&](std::size_t i, std::span<const float> values) { ranges[i].add(values); });
    return ranges;
  }

  /// The readers of a group of tensors get one range, so that the group can be stored in bytes.
  void choose_ranges(Runner& runner, const Graph& equalized, std::span<const ChannelRanges> ranges) {
    const std::vector<TensorId> groups = passes::tensor_groups(job_.graph);
    std::map<TensorId, Histogram> histograms;
    const auto histogram = [&](std::size_t i) -> Histogram& { return histograms[groups[node(i).inputs[0]]]; };
    std::vector<std::vector<float>> weights(places_.size());
    for (const std::size_t i : candidates_) {
      weights[i] = channel_weights(equalized, equalized.nodes[places_[i]]);
      const std::vector<float>& factors = result_.convolutions[i].input_factors;
      for (std::size_t c = 0; c < weights[i].size(); ++c) {
        const float factor = factors.empty() ? 1 : factors[c];
        histogram(i).include(ranges[i].lowest[c] / factor, ranges[i].highest[c] / factor);
      }
    }
    watch_pictures("Finding the ranges", runner,
                   [&](std::size_t i, std::span<const float> values) { histogram(i).add(values, weights[i]); });

    // The fewer the pictures, the further others will go beyond them.
    const float headroom = 1 + 1 / static_cast<float>(job_.pictures.size() + 1);
    for (const std::size_t i : candidates_) {
      const bool reads_pixels = node(i).inputs[0] == Graph::kInput;
      result_.convolutions[i].input = reads_pixels ? ops::kPixelQuantization : histogram(i).best_quantization(headroom);
    }
  }

  void correct_biases(Runner& runner, const Graph& equalized) {
    auto means = for_each_input<ChannelMeans>();
    watch_pictures("Correcting the biases", runner, [&](std::size_t i, std::span<const float> values) {
      if (const ops::Quantization rounding = result_.convolutions[i].input) means[i].add(values, rounding);
    });
    Graph rounded = job_.graph;
    passes::apply_calibration(rounded, result_);
    for (const std::size_t i : candidates_) {
      if (means[i].count == 0) continue;
      const auto before = mean_outputs(equalized, equalized.nodes[places_[i]], means[i].exact, means[i].count);
      const auto after = mean_outputs(rounded, rounded.nodes[places_[i]], means[i].rounded, means[i].count);
      std::vector<float>& corrections = result_.convolutions[i].bias_corrections;
      std::ranges::transform(before, after, std::back_inserter(corrections), [](double wanted, double found) {
        const auto difference = static_cast<float>(wanted - found);
        return std::isfinite(difference) ? difference : 0;
      });
    }
  }

  const Job& job_;
  std::vector<std::size_t> places_;
  std::vector<std::size_t> candidates_;  // the convolutions without groups
  Calibration result_;
};

}  // namespace

Calibration calibrate(const Job& job) {
  return Calibrator(job).run();
}

}  // namespace nightglass::calibration
