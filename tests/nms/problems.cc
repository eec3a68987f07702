#include "nms/problems.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

namespace nightglass::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::array kWildValues{std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity, 3e38F, -3e38F, 1e-42F};

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int below(int limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  float between(float low, float high) { return low + (high - low) * static_cast<float>(engine_() >> 8) * 0x1p-24F; }
  template <class T, std::size_t kCount>
  T pick(const std::array<T, kCount>& choices) {
    return choices[below(kCount)];
  }

 private:
  std::mt19937 engine_;
};

using Box = std::array<float, 4>;

Box box_near(const Box& object, Dice& dice) {
  Box box = object;
  if (dice.one_in(10)) return box;
  const float spread = (object[2] - object[0]) / 4;
  for (float& coordinate : box) coordinate += dice.between(-spread, spread);
  if (dice.one_in(10)) std::swap(box[0], box[2]);
  if (dice.one_in(10)) std::swap(box[1], box[3]);
  if (dice.one_in(4000)) box[3] = box[1];
  return box;
}

float draw_score(Scores kind, std::int64_t index, Dice& dice) {
  if (kind == Scores::tied) return dice.pick(std::array{-2.0F, -0.0F, 0.0F, 0.5F, 0.5F, 0.75F});
  if (kind == Scores::ascending) return static_cast<float>(index);
  return kind == Scores::wild && dice.one_in(8) ? dice.pick(kWildValues) : dice.between(-0.5F, 1);
}

std::string first_difference(const char* name, const Tensor& got, const Tensor& expected) {
  if (got.shape != expected.shape || got.values.size() != expected.values.size()) {
    return fmt::format("the shapes of the {} differ", name);
  }
  for (std::size_t i = 0; i < got.values.size(); ++i) {
    const float a = got.values[i];
    const float b = expected.values[i];
    const bool same = std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
    if (!same) return fmt::format("value {} of the {} is {}; expected {}", i, name, a, b);
  }
  return "";
}

}  // namespace

CombinedNmsResult NmsProblem::solve(const std::string& device) const {
  CombinedNmsOptions there = options;
  there.device = device;
  return combined_nms(boxes, scores, there);
}

CombinedNmsResult NmsProblem::blank_result() const {
  constexpr int kBlank = -77;
  const std::int64_t images = scores.shape[0];
  const std::int64_t rows = combined_nms_rows(boxes, scores, options);
  const Tensor per_row{{images, rows}, std::vector<float>(images * rows, kBlank)};
  return {{{images, rows, 4}, std::vector<float>(images * rows * 4, kBlank)},
          per_row,
          per_row,
          std::vector<std::int32_t>(images, kBlank)};
}

NmsProblem make_problem(unsigned seed, const NmsShape& shape, Scores scores, int objects) {
  Dice dice(seed);
  std::vector<Box> places(objects);
  for (Box& place : places) {
    const float side = dice.between(0.05F, 0.5F) / std::sqrt(static_cast<float>(objects));
    const float top = dice.between(-0.1F, 1);
    const float left = dice.between(-0.1F, 1);
    place = {top, left, top + side, left + side};
  }
  const std::int64_t variants = shape.box_per_class ? shape.classes : 1;
  NmsProblem problem{
      {{shape.images, shape.boxes, variants, 4}, {}}, {{shape.images, shape.boxes, shape.classes}, {}}, {}};
  for (std::int64_t i = 0; i < shape.images * shape.boxes * variants; ++i) {
    Box box = box_near(places[dice.below(objects)], dice);
    if (scores == Scores::wild && dice.one_in(8)) box[dice.below(4)] = dice.pick(kWildValues);
    problem.boxes.values.insert(problem.boxes.values.end(), box.begin(), box.end());
  }
  for (std::int64_t i = 0; i < shape.images * shape.boxes * shape.classes; ++i) {
    problem.scores.values.push_back(draw_score(scores, i, dice));
  }
  return problem;
}

NmsProblem random_problem(unsigned seed) {
  Dice dice(~seed);
  const NmsShape shape{.images = dice.one_in(30) ? 0 : 1 + dice.below(3),
                       .boxes = dice.below(dice.pick(std::array{4, 70, 70, 600})),
                       .classes = dice.below(dice.pick(std::array{3, 6, 20, 40})),
                       .box_per_class = dice.one_in(3)};
  const Scores scores = dice.pick(std::array{Scores::distinct, Scores::tied, Scores::ascending, Scores::wild});
  NmsProblem problem = make_problem(seed, shape, scores, 1 + dice.below(40));
  problem.options = {
      .max_output_size_per_class = dice.pick(std::array{1, 3, 10, 40, 300, std::numeric_limits<int>::max()}),
      .max_total_size = 1 + dice.below(dice.pick(std::array{5, 100, 1000})),
      .iou_threshold = dice.pick(std::array{0.0F, 0.2F, 0.45F, 0.5F, 0.7F, 1.0F}),
      .score_threshold = dice.one_in(10) ? dice.pick(kWildValues) : dice.pick(std::array{-kInfinity, 0.0F, 0.5F}),
      .pad_per_class = dice.one_in(2),
      .clip_boxes = dice.one_in(2)};
  return problem;
}

std::string difference(const CombinedNmsResult& got, const CombinedNmsResult& expected) {
  if (got.valid != expected.valid) return "the valid counts differ";
  return first_difference("boxes", got.boxes, expected.boxes) +
         first_difference("scores", got.scores, expected.scores) +
         first_difference("classes", got.classes, expected.classes);
}

CombinedNmsOutputs outputs_in(CombinedNmsResult& result) {
  return {result.boxes.values.data(), result.scores.values.data(), result.classes.values.data(), result.valid.data()};
}

}  // namespace nightglass::test
