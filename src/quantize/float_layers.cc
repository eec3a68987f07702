#include "quantize/float_layers.h"

#include <algorithm>
#include <bit>

#include "passes/quantize.h"
#include "quantize/output_error.h"
#include "quantize/pictures.h"
#include "quantize/runner.h"

namespace nightglass::calibration {
namespace {

constexpr std::size_t kMeasuredPictures = 48;
constexpr std::size_t kRankingPictures = 12;
/// Each trial runs the whole network, so in a large one neighbours are tried together, to stay near this many products.
constexpr double kRankingProducts = 2e12;
constexpr std::size_t kFewestTrials = 24;

/// Convolutions that are in int8 or in float together.
struct Candidate {
  std::vector<std::size_t> convolutions{};
  double products = 0;
  double loss = 0;  ///< The squared error with only these in int8, for each product.
};

class ErrorMeter {
 public:
  /// `calibration` has all that can be in int8.
  ErrorMeter(const Job& job, Calibration calibration)
      : job_(job), calibration_(std::move(calibration)), chosen_(spread(job.pictures.size(), kMeasuredPictures)) {
    Runner runner(job.graph, with_int8({}), job.threads);
    for (const std::size_t index : chosen_) references_.emplace_back(job.graph, runner.outputs(job.pictures[index]));
  }

  Calibration with_int8(std::span<const Candidate> candidates) const {
    Calibration result = calibration_;
    for (Calibration::Convolution& one : result.convolutions) one.input = {};
    for (const Candidate& candidate : candidates) {
      for (const std::size_t i : candidate.convolutions)
        result.convolutions[i].input = calibration_.convolutions[i].input;
    }
    return result;
  }

  double error(std::span<const Candidate> in_int8, std::size_t pictures = kMeasuredPictures) const {
    Runner runner(job_.graph, with_int8(in_int8), job_.threads);
    SquaredError sums;
    for (const std::size_t i : spread(chosen_.size(), pictures))
      references_[i].compare(runner.outputs(job_.pictures[chosen_[i]]), sums);
    return sums.relative();
  }

  float best_score() const { return std::ranges::max(references_, {}, &Reference::best_score).best_score(); }

 private:
  const Job& job_;
  Calibration calibration_;
  std::vector<std::size_t> chosen_;
  std::vector<Reference> references_;
};

std::vector<Candidate> list_candidates(const Graph& graph, const Calibration& calibration) {
  std::vector<double> products;
  double total = 1;
  std::size_t in_int8 = 0;
  for (const std::size_t place : passes::convolution_nodes(graph)) {
    if (calibration.convolutions[products.size()].input) ++in_int8;
    total += products.emplace_back(passes::convolution_products(graph, graph.nodes[place]));
  }
  const auto affordable = static_cast<std::size_t>(kRankingProducts / kRankingPictures / total);
  const std::size_t together = ceil_div(in_int8, std::max(affordable, kFewestTrials));

  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < products.size(); ++i) {
    if (!calibration.convolutions[i].input) continue;
    if (candidates.empty() || candidates.back().convolutions.size() == together) candidates.emplace_back();
    candidates.back().convolutions.push_back(i);
    candidates.back().products += products[i];
  }
  return candidates;
}

/// The harmless ones come first. Errors of rounding are all but independent, so their squares add up.
void rank_candidates(const Job& job, const ErrorMeter& meter, std::vector<Candidate>& candidates) {
  const std::string pass = "Trying each layer";
  job.progress(pass, 0, candidates.size());
  for (std::size_t done = 0; Candidate & candidate : candidates) {
    const double error = meter.error({&candidate, 1}, kRankingPictures);
    candidate.loss = error * error / candidate.products;
    job.progress(pass, ++done, candidates.size());
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::loss);
}

}  // namespace

Measurement choose_float_layers(const Job& job, float tolerance, Calibration& calibration) {
  std::string pass = "Measuring the error";
  job.progress(pass, 0, 2);
  const ErrorMeter meter(job, calibration);
  job.progress(pass, 1, 2);
  std::vector<Candidate> candidates = list_candidates(job.graph, calibration);
  Measurement result{meter.error(candidates), meter.best_score()};
  job.progress(pass, 2, 2);
  if (result.error <= tolerance || candidates.empty()) return result;

  rank_candidates(job, meter, candidates);
  pass = "Choosing the layers that stay in float";
  const std::size_t rounds = std::bit_width(candidates.size());
  std::size_t safe = 0;
  std::size_t unsafe = candidates.size();
  result.error = 0;
  for (std::size_t round = 0; safe + 1 < unsafe; ++round) {
    job.progress(pass, round, rounds);
    const std::size_t middle = (safe + unsafe) / 2;
    const double error = meter.error(std::span(candidates).first(middle));
    (error <= tolerance ? safe : unsafe) = middle;
    if (error <= tolerance) result.error = error;
  }
  job.progress(pass, rounds, rounds);
  calibration = meter.with_int8(std::span(candidates).first(safe));
  for (Calibration::Convolution& one : calibration.convolutions) {
    if (!one.input) one.bias_corrections.clear();
  }
  return result;
}

}  // namespace nightglass::calibration
