// What only C++ callers can ask of the whole run. tests/cli/test_train.py has the rest.

#include <gmock/gmock.h>

#include "nightglass/error.h"
#include "nightglass/train.h"
#include "support/files.h"

namespace nightglass {
namespace {

template <class E>
std::string refusal_of(const EvaluateOptions& evaluation) {
  const test::TemporaryFolder folder;
  const TrainOptions options{.trainer = {.device = "cpu", .iterations = 1},
                             .out = folder.path(),
                             .evaluate = true,
                             .evaluation = evaluation,
                             .started = [](const TrainStart&) { ADD_FAILURE() << "the run began"; }};
  return test::message_of<E>(
      [&] { train(test::data_path("messy/data/clean.data"), test::data_path("messy/cfg/clean.cfg"), options); });
}

TEST(TrainingRun, RefusesAnEvaluationThatCannotWorkBeforeItBegins) {
  EXPECT_THAT(refusal_of<ArgumentError>({.points = 1}), testing::HasSubstr("points is 1"));
  EXPECT_THAT(refusal_of<InputError>({.list = "mistyped.txt"}), testing::HasSubstr("mistyped.txt"));
}

}  // namespace
}  // namespace nightglass
