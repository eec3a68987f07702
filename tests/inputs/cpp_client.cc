// A user's program, which knows only the public headers. ways.py runs it. It prints what the library tells it, so
// anything on standard error would be the library's own.

#include <cstdio>
#include <span>

#include "nightglass/nightglass.h"

namespace {

namespace ng = nightglass;
using Words = std::span<char*>;

void tell(const std::vector<ng::Problem>& problems) {
  for (const ng::Problem& problem : problems) std::puts(problem.text().c_str());
}

/// CFG WEIGHTS NAMES IMAGE
void detect(Words words) {
  const auto model = ng::Model::load(words[0], {.weights = words[1], .names = words[2], .device = "cpu"});
  for (const std::string& warning : model.info().warnings) std::printf("warning: %s\n", warning.c_str());
  for (const auto& [class_id, name, score, box] : model.detect(ng::Image::read(words[3]))) {
    std::printf("found\t%s\t%f\t%f\t%f\t%f\t%f\n", name.c_str(), score, box.left, box.top, box.width, box.height);
  }
}

/// DATA CFG WEIGHTS
void evaluate(Words words) {
  const ng::Evaluation result =
      ng::evaluate(words[0], ng::Model::load(words[1], {.weights = words[2], .device = "cpu"}));
  tell(result.problems);
  const ng::Counts& counts = result.detector->counts;
  std::printf("TP = %zu, FP = %zu, FN = %zu\n", counts.true_positives, counts.false_positives, counts.false_negatives);
}

/// DATA CFG WEIGHTS, which may be empty
void train(Words words) {
  ng::TrainOptions options{.overwrite = true, .started = [](const ng::TrainStart& start) { tell(start.problems); }};
  options.trainer.weights = words[2];
  options.trainer.device = "cpu";
  ng::train(words[0], words[1], options);
}

}  // namespace

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): any other exception is a fault
  try {
    const std::string job = arguments[1];
    (job == "detect" ? detect : (job == "evaluate" ? evaluate : train))(Words(arguments, count).subspan(2));
    return 0;
  } catch (const ng::Error& error) {
    std::puts(error.what());
    return 1;
  }
}
