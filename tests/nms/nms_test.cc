#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/fault.h"
#include "base/function_ref.h"
#include "conformance/harness.h"
#include "nightglass/error.h"
#include "nms/problems.h"
#include "support/files.h"

#ifdef NIGHTGLASS_HAS_CUDA
#include "backend/cuda/gpu.h"
#include "nms/on_card.h"
#endif

namespace nightglass::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kMostInt = std::numeric_limits<int>::max();
constexpr int kCallers = 16;

NmsProblem with(NmsProblem problem, const CombinedNmsOptions& options) {
  problem.options = options;
  return problem;
}

NmsProblem ordinary_problem(unsigned seed = 1) {
  return with(make_problem(seed, {2, 300, 20}, Scores::distinct, 12), {10, 50});
}

struct Recording {
  std::string name;
  NmsProblem problem;
  CombinedNmsResult expected;
};

/// Ties come in any order from TensorFlow. Ours go by class, and then by the box's place in the input.
void order_ties(const NmsProblem& problem, CombinedNmsResult& result) {
  std::vector<std::tuple<float, float, std::int64_t>> rows;
  const float* boxes = problem.boxes.values.data();
  for (int row = 0; row < result.valid[0]; ++row) {
    std::int64_t box = 0;
    while (!std::equal(boxes + 4 * box, boxes + 4 * box + 4, &result.boxes.values[4 * row])) ++box;
    rows.emplace_back(-result.scores.values[row], result.classes.values[row], box);
  }
  std::ranges::sort(rows);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    result.classes.values[row] = std::get<1>(rows[row]);
    std::copy_n(boxes + 4 * std::get<2>(rows[row]), 4, &result.boxes.values[4 * row]);
  }
}

Recording read_recording(const std::filesystem::path& folder) {
  const auto params = nlohmann::json::parse(read_text(folder / "params.json"));
  NmsProblem problem{Tensor::read(folder / "boxes.npy"),
                     Tensor::read(folder / "scores.npy"),
                     {.max_output_size_per_class = params["max_output_size_per_class"],
                      .max_total_size = params["max_total_size"],
                      .iou_threshold = params["iou_threshold"],
                      .pad_per_class = params["pad_per_class"],
                      .clip_boxes = params["clip_boxes"]}};
  if (!params["score_threshold"].is_null()) problem.options.score_threshold = params["score_threshold"];

  CombinedNmsResult expected{Tensor::read(folder / "out_boxes.npy"), Tensor::read(folder / "out_scores.npy"),
                             Tensor::read(folder / "out_classes.npy"),
                             std::vector<std::int32_t>(problem.scores.shape[0])};
  // Tensor reads floats alone. The counts are the end of their file.
  const std::string counts = read_text(folder / "out_valid.npy");
  const auto bytes = std::as_writable_bytes(std::span(expected.valid));
  std::ranges::copy(std::as_bytes(std::span(counts)).last(bytes.size()), bytes.begin());

  if (params["check"] == "any_tie_order") order_ties(problem, expected);
  if (params["check"] == "tensorflow_defect") {  // as its note has it
    expected = {{{1, 3, 4}, {0.25, 0.25, 0.75, 0.75, 0.25, 0, 0.5, 0.0625, 0, 0, 0, 0}},
                {{1, 3}, {-0.5, -4, 0}},
                {{1, 3}, {0, 0, 0}},
                {2}};
  }
  return {folder.filename(), problem, expected};
}

const std::vector<Recording>& recordings() {
  static const std::vector<Recording> kAll = [] {
    std::vector<Recording> all;
    for (const auto& entry : std::filesystem::directory_iterator(data_path("nms"))) {
      if (entry.is_directory()) all.push_back(read_recording(entry.path()));
    }
    return all;
  }();
  return kAll;
}

/// Each caller gets two of the recordings and a random problem, so no two callers have the same shapes.
/// `prepare(problem)` returns what solves it.
template <class Prepare>
void stress(const Prepare& prepare) {
  const char* setting = std::getenv("NIGHTGLASS_STRESS_CALLS");  // NOLINT(concurrency-mt-unsafe): no threads yet
  const int calls = setting != nullptr ? std::stoi(setting) : 6 * kCallers;
  const auto call_repeatedly = [&](int caller) {
    const NmsProblem random = random_problem(1000 + caller);
    const std::array cases{recordings().at(caller), recordings().at(kCallers + caller),
                           Recording{"random", random, random.solve("reference")}};
    const std::array solvers{prepare(cases[0].problem), prepare(cases[1].problem), prepare(cases[2].problem)};
    for (int call = 0; call * kCallers < calls; ++call) {
      const std::size_t which = call % cases.size();
      ASSERT_EQ(difference(solvers[which](), cases[which].expected), "") << cases[which].name << ", call " << call;
    }
  };
  std::array<std::future<void>, kCallers> callers;
  for (int i = 0; i < kCallers; ++i) callers[i] = std::async(std::launch::async, call_repeatedly, i);
  for (std::future<void>& caller : callers) caller.get();
}

/// Makes each device call of `solve` fail in turn. Returns how many there were.
int fail_each_call(FunctionRef<CombinedNmsResult()> solve, const CombinedNmsResult& expected) {
  EXPECT_EQ(difference(solve(), expected), "");
  for (int nth = 1;; ++nth) {
    inject_fault(nth);
    const std::string message = message_of<Error>(solve);
    if (inject_fault(0) > 0) return nth - 1;
    EXPECT_THAT(message, testing::AnyOf(HasSubstr(":0: could not "), HasSubstr("memory"))) << "fault " << nth;
    EXPECT_EQ(difference(solve(), expected), "") << "after fault " << nth;
  }
}

class Nms : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()); }
  static CombinedNmsResult solve(const NmsProblem& problem) { return problem.solve(GetParam().device); }
};

/// For all but the reference.
class TunedNms : public Nms {
 protected:
  static std::string disagreement(const NmsProblem& problem) {
    return difference(solve(problem), problem.solve("reference"));
  }
};

const auto kTargetName = [](const auto& target) { return target.param.name(); };
INSTANTIATE_TEST_SUITE_P(On, Nms, testing::ValuesIn(targets({.reference = true})), kTargetName);
INSTANTIATE_TEST_SUITE_P(On, TunedNms, testing::ValuesIn(targets({.every_instruction_set = true})), kTargetName);

TEST_P(Nms, MatchesTensorFlowsRecordings) {
  ASSERT_EQ(recordings().size(), 32);
  for (const auto& [name, problem, expected] : recordings())
    EXPECT_EQ(difference(solve(problem), expected), "") << name;
}

TEST_P(Nms, OrdersTiesByClassAndThenByBox) {
  const CombinedNmsResult result = solve({{{1, 3, 1, 4}, {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1.01F}},
                                          {{1, 3, 2}, {-0.0F, 0, 0, -0.0F, 0, 0}},
                                          {.max_output_size_per_class = 3, .max_total_size = 4, .clip_boxes = false}});
  EXPECT_THAT(result.classes.values, ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(result.boxes.values, ElementsAre(0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 2, 2, 3, 3));
}

TEST_P(Nms, RoundsEveryStepOfTheOverlap) {
  for (int i = 1; i <= 100; ++i) {
    const float height = 0.3F + 0.0037F * static_cast<float>(i);
    const float width = 0.9F - 0.0029F * static_cast<float>(i);
    const volatile float shared = (height - 0.1F) * (width - 0.2F);
    const volatile float first_area = height * width;
    const volatile float second_area = (0.8F - 0.1F) * (0.95F - 0.2F);
    const float iou = shared / ((first_area + second_area) - shared);
    NmsProblem pair{{{1, 2, 1, 4}, {0, 0, height, width, 0.1F, 0.2F, 0.8F, 0.95F}}, {{1, 2, 1}, {2, 1}}, {2, 2, iou}};
    ASSERT_THAT(solve(pair).valid, ElementsAre(2)) << i;
    pair.options.iou_threshold = std::nextafter(iou, 0.0F);
    ASSERT_THAT(solve(pair).valid, ElementsAre(1)) << i;
  }
}

TEST_P(Nms, SpendsNothingOnClassesWithoutBoxes) {
  const NmsProblem problem{{{2, 0, 1, 4}, {}}, {{2, 0, std::int64_t{1} << 40}, {}}, {kMostInt, 3, 0.5, 0, true}};
  const CombinedNmsResult result = solve(problem);
  EXPECT_THAT(result.valid, ElementsAre(0, 0));
  EXPECT_THAT(result.scores.values, ElementsAre(0, 0, 0, 0, 0, 0));
}

TEST_P(Nms, FillsTheCallersHostArrays) {
  NmsProblem problem = with(ordinary_problem(), {.max_output_size_per_class = 2, .max_total_size = 90});
  problem.options.device = GetParam().device;
  CombinedNmsResult result = problem.blank_result();
  combined_nms(problem.boxes, problem.scores, problem.options, outputs_in(result), {.device = "cpu"});
  EXPECT_EQ(difference(result, problem.solve("reference")), "");
}

TEST_P(Nms, ServesManyThreadsWithDifferentShapes) {
  stress([](const NmsProblem& problem) { return [&problem] { return solve(problem); }; });
}

TEST_P(TunedNms, AgreesOnRandomProblems) {
  for (unsigned seed = 0; seed < 200; ++seed) ASSERT_EQ(disagreement(random_problem(seed)), "") << "seed " << seed;
}

// Small enough for compute-sanitizer's race check.
TEST_P(TunedNms, AgreesOverSeveralRounds) {
  EXPECT_EQ(disagreement(with(make_problem(2, {1, 8200, 1}, Scores::distinct, 2), {20, 20, 0.1F, 0.6F})), "");
}

TEST_P(TunedNms, AgreesWhenItMustLookFarDown) {
  for (const Scores scores : {Scores::distinct, Scores::tied, Scores::ascending, Scores::wild}) {
    EXPECT_EQ(disagreement(with(make_problem(2, {1, 12000, 3}, scores, 3), {20, 40, 0.1F})), "");
    EXPECT_EQ(disagreement(with(make_problem(3, {1, 5000, 4}, scores, 50), {1, 100})), "");
  }
}

TEST_P(TunedNms, AgreesOnLargeProblems) {
  EXPECT_EQ(disagreement(with(make_problem(4, {1, 3000, 2}, Scores::tied, 2000), {kMostInt, 100'000})), "");
  EXPECT_EQ(disagreement(with(make_problem(5, {1, 150'000, 1}, Scores::distinct, 500), {300, 300})), "");
  EXPECT_EQ(disagreement(with(make_problem(6, {2, 3, 4500, true}, Scores::tied, 2), {2, 7000})), "");
  EXPECT_EQ(disagreement(with(make_problem(7, {70'000, 2, 1}, Scores::distinct, 2), {2, 2})), "");
}

TEST_P(TunedNms, SharesImagesAmongThreads) {
  EXPECT_EQ(
      disagreement(with(make_problem(8, {5, 2000, 40}, Scores::distinct, 30),
                        {.max_output_size_per_class = 9, .max_total_size = 99, .score_threshold = 0.9F, .threads = 3})),
      "");
}

TEST_P(TunedNms, SurvivesEachFailure) {
  const NmsProblem problem = ordinary_problem();
  EXPECT_GT(fail_each_call([&] { return solve(problem); }, problem.solve("reference")), 1);
}

TEST(NmsArguments, CountsRowsIn64Bits) {
  const auto rows = [](std::int64_t classes, int per_class, int total, bool pad) {
    return combined_nms_rows({nullptr, {1, 5, 1, 4}}, {nullptr, {1, 5, classes}}, {per_class, total, 0.5, 0, pad});
  };
  EXPECT_EQ(rows(3, 7, 100, false), 100);
  EXPECT_EQ(rows(3, 7, 100, true), 21);
  EXPECT_EQ(rows(0, 7, 100, true), 0);
  EXPECT_EQ(rows(4, 1 << 30, 100, true), 100);
  EXPECT_EQ(rows(std::int64_t{1} << 40, kMostInt, kMostInt, true), kMostInt);
}

TEST(NmsArguments, AreRefusedInWords) {
  struct Wrong {
    const char* words;
    CombinedNmsOptions options{1, 1};
    std::vector<std::int64_t> boxes{1, 2, 1, 4};
    std::vector<std::int64_t> scores{1, 2, 3};
  };
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  const std::array<float, 24> values{};
  for (const Wrong& wrong : std::vector<Wrong>{
           {.words = "boxes has shape [1, 2, 4]", .boxes = {1, 2, 4}},
           {.words = "boxes has shape [1, 2, 1, 5]", .boxes = {1, 2, 1, 5}},
           {.words = "must be 1, or 3", .boxes = {1, 2, 2, 4}},
           {.words = "scores has shape [2, 3]", .scores = {2, 3}},
           {.words = "first two extents", .scores = {2, 2, 3}},
           {.words = "first two extents", .scores = {1, 3, 3}},
           {.words = "negative", .scores = {1, 2, -3}},
           {.words = "no memory holds", .boxes = {kHuge, kHuge, 1, 4}, .scores = {kHuge, kHuge, 1}},
           {.words = "no memory holds", .options = {1, kMostInt}, .boxes = {kHuge, 0, 1, 4}, .scores = {kHuge, 0, 1}},
           {.words = "max_output_size_per_class is 0", .options = {0, 1}},
           {.words = "max_total_size is -1", .options = {1, -1}},
           {.words = "iou_threshold is -0.1", .options = {1, 1, -0.1F}},
           {.words = "iou_threshold is 1.5", .options = {1, 1, 1.5F}},
           {.words = "iou_threshold is nan", .options = {1, 1, NAN}},
           {.words = "threads is -1", .options = {.max_output_size_per_class = 1, .max_total_size = 1, .threads = -1}},
           {.words = "no device", .options = {.max_output_size_per_class = 1, .max_total_size = 1, .device = "abacus"}},
       }) {
    const auto call = [&] { combined_nms({values.data(), wrong.boxes}, {values.data(), wrong.scores}, wrong.options); };
    EXPECT_THAT(message_of<ArgumentError>(call), HasSubstr(wrong.words));
  }
}

TEST(NmsArguments, NeedRealAddresses) {
  const NmsProblem problem = ordinary_problem();
  const auto message = [&](const void* scores) {
    return message_of<ArgumentError>([&] {
      combined_nms(problem.boxes, {static_cast<const float*>(scores), problem.scores.shape}, problem.options);
    });
  };
  EXPECT_THAT(message(nullptr), HasSubstr("scores is null"));
  EXPECT_THAT(message(std::as_bytes(std::span(problem.scores.values)).data() + 1), HasSubstr("not a multiple of 4"));
  EXPECT_THAT(
      message_of<ArgumentError>([&] { combined_nms(problem.boxes, problem.scores, problem.options, {}, {"cpu"}); }),
      HasSubstr("output boxes is null"));
}

#ifdef NIGHTGLASS_HAS_CUDA

/// What the pool may keep, and some for the driver.
constexpr std::size_t kMostKeptBytes = 192 << 20;

class NmsOnCard : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE((Target{"cuda", "fp32"})); }

  static bool has_pools() { return cuda::Gpu(0).card().memory_pools; }

  const NmsProblem ordinary = ordinary_problem();
  const CombinedNmsResult expected = ordinary.solve("reference");
};

TEST_F(NmsOnCard, ServesManyStreamsInFlatMemory) {
  ordinary.solve("cuda");
  const std::size_t before = free_card_bytes();
  stress([](const NmsProblem& each) { return [on_card = GpuProblem(each)] { return on_card.solve(); }; });
  EXPECT_LT(before, free_card_bytes() + kMostKeptBytes);
}

TEST_F(NmsOnCard, QueuesBehindPendingWorkAndHoldsUpNoOtherStream) {
  if (!has_pools()) GTEST_SKIP() << "without memory pools, the call waits";
  GpuProblem held(ordinary_problem(2));
  const GpuProblem other(ordinary);
  held.solve();
  other.solve();

  std::promise<void> open;
  std::future<void> gate = open.get_future();
  // The limit only keeps a failure from being a hang.
  const auto wait = [](void* future) { static_cast<std::future<void>*>(future)->wait_for(std::chrono::seconds(20)); };
  must(cudaLaunchHostFunc(held.stream.get(), wait, &gate));
  const auto replace = [&](const TensorView& to, const TensorView& from, const Tensor& like) {
    must(cudaMemcpyAsync(const_cast<float*>(to.data), from.data, like.values.size() * sizeof(float), cudaMemcpyDefault,
                         held.stream.get()));
  };
  replace(held.boxes, other.boxes, ordinary.boxes);
  replace(held.scores, other.scores, ordinary.scores);
  held.enqueue();
  EXPECT_EQ(difference(other.solve(), expected), "");
  EXPECT_EQ(cudaStreamQuery(held.stream.get()), cudaErrorNotReady);
  open.set_value();
  EXPECT_EQ(difference(held.take_result(), expected), "");
}

TEST_F(NmsOnCard, CanBeRecordedInAGraph) {
  if (!has_pools()) GTEST_SKIP() << "without memory pools, the call waits";
  const GpuProblem on_card(ordinary);
  on_card.solve();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t recording = nullptr;
  must(cudaStreamBeginCapture(on_card.stream.get(), cudaStreamCaptureModeGlobal));
  on_card.enqueue();
  must(cudaStreamEndCapture(on_card.stream.get(), &graph));
  must(cudaGraphInstantiateWithFlags(&recording, graph, 0));
  for (int i = 0; i < 2; ++i) {
    must(cudaGraphLaunch(recording, on_card.stream.get()));
    EXPECT_EQ(difference(on_card.take_result(), expected), "");
  }
  must(cudaGraphExecDestroy(recording));
  must(cudaGraphDestroy(graph));
}

TEST_F(NmsOnCard, UsesTheDefaultStream) {
  const GpuProblem on_card(ordinary);
  must(cudaDeviceSynchronize());
  combined_nms(on_card.boxes, on_card.scores, on_card.options, on_card.outputs, {});
  must(cudaStreamSynchronize(nullptr));
  EXPECT_EQ(difference(on_card.take_result(), expected), "");
}

TEST_F(NmsOnCard, ComputesOnTheNamedDevice) {
  for (const char* device : {"cpu", "reference", "cuda:0", "auto"}) {
    GpuProblem on_card(ordinary);
    on_card.options.device = device;
    EXPECT_GT(fail_each_call([&] { return on_card.solve(); }, expected), 1) << device;
  }
}

TEST_F(NmsOnCard, RefusesArraysThatAreElsewhere) {
  GpuProblem on_card(ordinary);
  EXPECT_THAT(message_of<ArgumentError>([&] { combined_nms(on_card.boxes, on_card.scores, ordinary.options); }),
              HasSubstr("boxes are not in the memory of the host"));
  EXPECT_THAT(message_of<ArgumentError>(
                  [&] { combined_nms(on_card.boxes, ordinary.scores, ordinary.options, on_card.outputs, {}); }),
              HasSubstr("scores are not in the memory of cuda:0"));
  EXPECT_EQ(difference(on_card.solve(), expected), "");
  on_card.outputs.valid = on_card.blank.valid.data();
  EXPECT_THAT(message_of<ArgumentError>([&] { on_card.enqueue(); }),
              HasSubstr("counts are not in the memory of cuda:0"));
}

TEST_F(NmsOnCard, LeaksNoWorkspaceOnFailure) {
  // Its workspace is larger than what may be kept.
  const NmsProblem large =
      with(make_problem(9, {1, 20'000, 320}, Scores::distinct, 99), {20'000, 20'000, 0.5F, 0.999F});
  const GpuProblem on_card(large);
  ordinary.solve("cuda");
  const std::size_t before = free_card_bytes();
  EXPECT_GT(fail_each_call([&] { return on_card.solve(); }, large.solve("reference")), 5);
  EXPECT_LT(before, free_card_bytes() + kMostKeptBytes);
}

using NmsOnCardDeathTest = NmsOnCard;

TEST_F(NmsOnCardDeathTest, TheChildOfAForkKeepsTheCpuAndIsToldAboutTheGpu) {
  ordinary.solve("cuda");
  ordinary.solve("cpu");
  const auto in_child = [&] {
    const bool told = message_of<DeviceError>([&] { ordinary.solve("cuda"); }).find("spawn") != std::string::npos;
    std::_Exit(told && difference(ordinary.solve("cpu"), expected).empty() ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

#endif

}  // namespace
}  // namespace nightglass::test
