// Memory is known before it is taken, stays within limits, and can run out anywhere without harm.

#include <gmock/gmock.h>

#include <functional>

#include "backend/registry.h"
#include "base/fault.h"
#include "conformance/harness.h"
#include "runtime/counted_heap.h"
#include "runtime/scenes.h"

namespace nightglass::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

#if defined(__SANITIZE_ADDRESS__)
constexpr bool kResidentIsOurs = false;
#else
constexpr bool kResidentIsOurs = true;
#endif

#if !defined(__clang__) && __GNUC__ < 12
constexpr bool kDestroysPartialAggregates = false;  // if a member's initialiser throws: GCC's bug 66139
#else
constexpr bool kDestroysPartialAggregates = true;
#endif

class OnDevice : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    SKIP_UNLESS_USABLE(GetParam())
    device_ = open_device(GetParam().device, GetParam().precision, 1);
  }

  /// The resident memory of the process, or what the driver has handed out.
  std::int64_t bytes_in_use() const {
    return GetParam().device == "cpu" ? resident_bytes() : -static_cast<std::int64_t>(device_->info().free_bytes);
  }

  const Image image = scenes(1)[0];

 private:
  std::shared_ptr<const Device> device_;
};

class Limits : public OnDevice {
 protected:
  /// About 40 MB of weights and as much of activations, with a training batch that must play no part.
  std::filesystem::path cfg() const {
    std::string text = "[net]\nbatch=64\nsubdivisions=1\nwidth=512\nheight=512\nchannels=3\n";
    for (const int filters : {32, 64, 128, 256, 512, 1024}) {
      text +=
          "[convolutional]\nbatch_normalize=1\nsize=3\npad=1\nactivation=leaky\nfilters=" + std::to_string(filters) +
          (filters > 32 ? "\nstride=2\n" : "\n");
    }
    text +=
        "[convolutional]\nsize=3\npad=1\nactivation=leaky\nfilters=512\n[convolutional]\nfilters=6\nactivation="
        "linear\n";
    return folder_.write("large.cfg", text + "[yolo]\nclasses=1\nanchors=30,30\n");
  }

  static LoadOptions options(std::optional<std::size_t> limit = {}) {
    LoadOptions result = GetParam().load_options();
    result.memory_limit = limit;
    result.seed_missing_weights = 1;
    return result;
  }

 private:
  TemporaryFolder folder_;
};

TEST_P(Limits, InspectingTellsWhatLoadingTakes) {
  Model::load(data_path("shapes"), options()).detect(image);  // the first use of a device costs what is no model's
  const std::int64_t before = bytes_in_use();
  const std::int64_t heap_before = heap::live_bytes();
  heap::take_peak_bytes();

  const ModelInfo planned = Model::inspect(cfg(), options());
  const auto need = static_cast<double>(planned.weights_bytes + planned.context_bytes);
  EXPECT_LE(static_cast<double>(bytes_in_use() - before), need / 20);

  const Model model = Model::load(cfg(), options());
  model.detect(image);
  EXPECT_EQ(model.info().weights_bytes + model.info().context_bytes, need);
  if (kResidentIsOurs) {
    EXPECT_NEAR(static_cast<double>(bytes_in_use() - before), need, need / 10);
  }
  // The weights reach their place in pieces of a megabyte or two for each thread.
  EXPECT_LE(heap::take_peak_bytes() - heap_before, (std::int64_t{4} << 20) * (1 + std::min(model.info().threads, 8)));
}

TEST_P(Limits, AModelGivesUpConcurrencyToFit) {
  const Model roomy = Model::load(cfg(), options());
  const std::size_t need = roomy.info().weights_bytes + roomy.info().context_bytes;
  const std::vector<float> expected = roomy.predict(image).outputs()[0].values;

  LoadOptions crowded = options();
  crowded.max_contexts = 4;
  for (const std::size_t limit : {need + 2 * roomy.info().context_bytes, need}) {
    crowded.memory_limit = limit;
    const Model model = Model::load(cfg(), crowded);
    EXPECT_LE(model.info().max_bytes, limit);
    EXPECT_EQ(model.info().max_contexts * model.info().max_batch > 1, limit > need);
    EXPECT_EQ(model.predict(image).outputs()[0].values, expected);
  }
}

TEST_P(Limits, AModelThatCannotFitIsRefusedInWords) {
  EXPECT_THAT(message_of<MemoryError>([&] { Model::load(cfg(), options(5 << 20)); }),
              AllOf(HasSubstr("the model needs "), HasSubstr(" on " + GetParam().device),
                    HasSubstr("the memory limit is 5242880 bytes"), HasSubstr("are free"),
                    HasSubstr("Raise the memory limit to ")));
}

INSTANTIATE_TEST_SUITE_P(Devices, Limits, testing::ValuesIn(targets({.half_precision = true})),
                         testing::PrintToStringParamName());

TEST(LeanKernels, LetAModelFitBelowItsUsualNeed) {
  const TemporaryFolder folder;
  const auto cfg = folder.write(
      "deep.cfg", "[net]\nwidth=24\nheight=24\nchannels=256\n[convolutional]\nfilters=32\nsize=3\npad=1\n");
  const Tensor input{{1, 256, 24, 24}, std::vector<float>(256 * 24 * 24, 0.5F)};
  const Model usual = Model::load(cfg, {.device = "cpu", .seed_missing_weights = 1});
  const std::size_t limit = usual.info().weights_bytes + usual.info().context_bytes * 3 / 4;
  const Model lean = Model::load(cfg, {.device = "cpu", .memory_limit = limit, .seed_missing_weights = 1});
  EXPECT_LE(lean.info().max_bytes, limit);
  EXPECT_EQ(lean.forward(input)[0].values, usual.forward(input)[0].values);
}

TEST(Outputs, AreWrittenThroughALink) {
  const TemporaryFolder folder;
  const auto target = folder.write("store/real.npy", "old");
  std::filesystem::create_symlink(target, folder.path() / "link.npy");
  Tensor{{1}, {7}}.write(folder.path() / "link.npy");
  EXPECT_TRUE(std::filesystem::is_symlink(folder.path() / "link.npy"));
  EXPECT_EQ(Tensor::read(target).values, std::vector<float>{7});
}

TEST(Suppression, ChangesNoScoreIfMemoryRunsOut) {
  std::vector<Candidate> candidates{{{0.5F, 0.5F, 0.2F, 0.2F}, 1, {0.9F}}, {{0.5F, 0.5F, 0.2F, 0.2F}, 1, {0.8F}}};
  int errors = 0;
  for (long nth = 1, left = 0; left == 0; ++nth) {
    inject_fault(nth);
    try {
      suppress(candidates, {});
      left = inject_fault(0);
    } catch (const MemoryError&) {
      ++errors;
      ASSERT_EQ(candidates[1].scores[0], 0.8F) << "after fault " << nth;
    }
    ASSERT_EQ(candidates[0].scores[0], 0.9F) << "after fault " << nth;
  }
  EXPECT_GT(errors, 2);
  EXPECT_EQ(candidates[1].scores[0], 0);
}

TEST(Amounts, AreReadWithTheirUnits) {
  EXPECT_EQ(parse_bytes("1000"), 1000);
  EXPECT_EQ(parse_bytes("512M"), 512 << 20);
  EXPECT_EQ(parse_bytes(" 1.5 GiB "), 1536L << 20);
  EXPECT_EQ(parse_bytes("64kb"), 64 << 10);
  for (const char* wrong : {"", "M", "0", "-1G", "12 apples", "1,5G", "nan", "1e30T"}) {
    EXPECT_THROW(parse_bytes(wrong), ArgumentError) << wrong;
  }
}

class Faults : public OnDevice {
 protected:
  /// Makes each allocation and device call of `action` fail in turn. It may then throw one of our errors, or succeed
  /// in another way, and returns whether its result is right. `recovers` runs after each, with no fault.
  void fail_each_in_turn(const std::function<bool()>& action, const std::function<bool()>& recovers) const {
    ASSERT_TRUE(action() && recovers());
    const std::int64_t heap_before = heap::live_bytes();
    const std::int64_t before = bytes_in_use();
    int errors = 0;
    for (long nth = 1, left = 0; left == 0; ++nth) {
      inject_fault(nth);
      try {
        const bool right = action();
        left = inject_fault(0);
        ASSERT_TRUE(right) << "after fault " << nth;
      } catch (const Error& error) {
        ASSERT_EQ(inject_fault(0), 0);
        ASSERT_THAT(error.what(), testing::AnyOf(HasSubstr("memory"), HasSubstr(GetParam().device))) << "fault " << nth;
        ++errors;
      }
      ASSERT_TRUE(recovers()) << "after fault " << nth;
    }
    EXPECT_GT(errors, 5);
    if (kDestroysPartialAggregates) {
      EXPECT_EQ(heap::live_bytes(), heap_before);
    }
    if (kResidentIsOurs) {
      EXPECT_LE(bytes_in_use() - before, 4 << 20);
    }
  }

  const LoadOptions options = GetParam().load_options();
};

TEST_P(Faults, WhileLoading) {
  const std::filesystem::path cfg = data_path("messy/cfg/clean.cfg");
  LoadOptions files = options;
  files.weights = data_path("messy/weights/clean.weights");
  files.names = data_path("messy/names/clean.names");
  const Model model = Model::load(cfg, files);
  const std::vector<Detection> expected = model.detect(image);
  fail_each_in_turn([&] { return Model::load(cfg, files).detect(image) == expected; },
                    [&] { return model.detect(image) == expected; });
}

TEST_P(Faults, WhileDetecting) {
  const Model model = Model::load(data_path("shapes"), options);
  const std::vector<Detection> expected = model.detect(image);
  const auto detects = [&] { return model.detect(image) == expected; };
  fail_each_in_turn(detects, detects);
}

TEST_P(Faults, WhileAContextGrows) {
  const std::vector<ImageView> three(3, image);
  const std::vector<Detection> expected = Model::load(data_path("shapes"), options).detect(image);
  std::optional<Model> model = Model::load(data_path("shapes"), options);
  const auto detects = [&] { return nearly_equal(model->detect(three).back(), expected, 0.25F); };
  fail_each_in_turn(detects, [&] {
    const bool recovered = detects();
    model = Model::load(data_path("shapes"), options);
    return recovered;
  });
}

TEST_P(Faults, WhilePredictingAndDecoding) {
  const Model model = Model::load(data_path("shapes"), options);
  const std::filesystem::path file = data_path("messy/images/exif-6.jpg");
  const std::size_t expected = model.predict(Image::read(file)).decode().size();
  const auto predicts = [&] { return model.predict(Image::read(file)).decode().size() == expected; };
  fail_each_in_turn(predicts, predicts);
}

INSTANTIATE_TEST_SUITE_P(Devices, Faults, testing::ValuesIn(targets({.half_precision = true})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace nightglass::test
