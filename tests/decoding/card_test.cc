// Decoding on a CUDA GPU, against the host's.

#include <gmock/gmock.h>

#include <algorithm>

#include "backend/registry.h"
#include "decoding/pictures.h"
#include "nightglass/error.h"
#include "nightglass/pipeline.h"
#include "support/files.h"

namespace nightglass::test {
namespace {

class OnCardDecoding : public testing::Test {
 protected:
  void SetUp() override {
    const std::string problem = cuda::devices().front().problem;
    if (!problem.empty()) GTEST_SKIP() << problem;
    device_ = cuda::open({.precision = Precision::fp32});
  }

  /// Samples them as one batch. Returns each one's input, or nothing where the device could not decode it.
  std::vector<std::vector<std::byte>> inputs_of(std::span<const Frame> frames, const Shape& input) const {
    const Layout layout = device_->layout(input, Role::input);
    const std::size_t bytes = layout.image_stride * sizeof(float);
    const std::unique_ptr<Buffer> tensor = device_->allocate(frames.size() * bytes);
    std::vector<std::unique_ptr<Upload>> uploads;
    std::vector<Upload*> batch;
    for (const Frame& frame : frames) {
      batch.push_back(uploads.emplace_back(device_->make_upload(input)).get());
      batch.back()->start(frame);
    }
    const std::unique_ptr<Queue> queue = device_->make_queue(static_cast<int>(frames.size()));
    queue->sample(batch, {{tensor.get(), 0}, layout});
    std::vector<std::vector<std::byte>> inputs(frames.size(), std::vector<std::byte>(bytes));
    for (std::size_t i = 0; i < frames.size(); ++i) {
      queue->read({tensor.get(), i * bytes}, inputs[i]);
      if (batch[i]->failed_to_decode()) inputs[i].clear();
    }
    return inputs;
  }

  /// Returns how many the device decoded, and expects the host's values of those.
  int decode(std::span<const Image> images, const Shape& input, Fit fit) const {
    std::vector<Frame> frames;
    for (const Image& image : images) {
      frames.push_back(coded_frame(image, input, fit, Resize::darknet));
      EXPECT_TRUE(device_->can_decode(*frames.back().coded, input));
    }
    int decoded = 0;
    for (std::size_t i = 0; const std::vector<std::byte>& found : inputs_of(frames, input)) {
      const Image& image = images[i++];
      if (found.empty()) continue;
      const NetworkPixels pixels = pixels_for_network(image, input.channels);
      const Frame frame = make_frame(pixels.pixels, {input.width, input.height}, fit, Resize::darknet);
      EXPECT_TRUE(found == inputs_of({&frame, 1}, input)[0]) << "image " << i - 1;
      ++decoded;
    }
    return decoded;
  }

  std::unique_ptr<Buffer> copy_to_gpu(const ImageView& rgb) const {
    const std::span pixels(static_cast<const std::byte*>(rgb.data), 3UL * rgb.width * rgb.height);
    std::unique_ptr<Buffer> memory = device_->allocate(pixels.size());
    memory->write(0, pixels);
    return memory;
  }

  std::mt19937 random_{5};

 private:
  std::shared_ptr<const Device> device_;
};

TEST_F(OnCardDecoding, GivesTheInputThatTheHostGives) {
  std::vector<Image> images;
  images.reserve(40);
  for (int i = 0; i < 40; ++i) {
    images.push_back(i % 5 == 0 ? random_yuv(random_) : read_deferred(make_jpeg(random_kind(random_, 400), random_)));
  }
  EXPECT_EQ(decode(images, {3, 256, 224}, Fit::stretch), 40);
  EXPECT_EQ(decode(images, {1, 200, 320}, Fit::letterbox), 40);
}

TEST_F(OnCardDecoding, TakesAPictureThatIsLargerThanItsBuffer) {
  const Image photo = read_deferred(make_jpeg({.size = {2400, 1800}, .quality = 60, .orientation = 6}, random_));
  EXPECT_EQ(decode({&photo, 1}, {3, 416, 416}, Fit::stretch), 1);
}

/// Kinds that the card decodes and kinds that it does not, whole, damaged and cut short.
std::vector<JpegFile> mixed_files(std::mt19937& random) {
  std::vector<JpegFile> files;
  for (int i = 0; i < 120; ++i) {
    JpegKind kind = random_kind(random, 120);
    kind.progressive = i % 11 == 0;
    if (i % 13 == 0) kind = {.components = 4};
    JpegFile file = make_jpeg(kind, random);
    if (i % 17 == 0) file.resize(file.size() - 2 - i % 2 * 20);
    files.push_back(i % 2 == 0 ? file : damaged(file, random));
  }
  return files;
}

TEST_F(OnCardDecoding, APipelineGivesTheResultsAndErrorsOfTheHost) {
  const std::vector<JpegFile> files = mixed_files(random_);
  const Model model = Model::load(data_path("shapes"), {.device = "cuda", .threads = 2, .max_batch = 1});
  const DetectOptions options{.threshold = 0.001F};
  for (const ReadOptions& read : {ReadOptions{}, ReadOptions{.ignore_exif = true, .max_pixels = 8000}}) {
    std::atomic<int> deferred = 0;
    std::atomic<int> sound = 0;
    const Stage count = [&](const Image& image, PipelineItem& /*item*/) {
      deferred += DeferredPixels::of(image) != nullptr ? 1 : 0;
      ++sound;
    };
    Pipeline pipeline(files.size(), [&](std::size_t i) { return ImageBytes{files[i]}; },
                      {detect_stage(model, options), count}, {4, read});
    int failed = 0;
    while (const std::optional<PipelineItem> item = pipeline.next()) {
      SCOPED_TRACE(item->index);
      if (item->error) {
        EXPECT_EQ(message_of<InputError>([&] { std::rethrow_exception(item->error); }),
                  message_of<InputError>([&] { Image::decode(files[item->index], read); }));
        EXPECT_EQ(item->size, Size{});
        ++failed;
        continue;
      }
      const Image image = Image::decode(files[item->index], read);
      EXPECT_EQ(item->size, (Size{image.width(), image.height()}));
      EXPECT_EQ(item->detections, model.detect(image, options));
    }
    EXPECT_GT(deferred, 40);
    EXPECT_GT(failed, 10);
    EXPECT_EQ(sound + failed, files.size());
  }
}

TEST_F(OnCardDecoding, AStageGetsThePixelsAlsoAfterThePipelineHasEnded) {
  const JpegFile file = make_jpeg({.orientation = 6}, random_);
  const Model model = Model::load(data_path("shapes"), {.device = "cuda", .threads = 2});
  const Stage keep = [](const Image& image, PipelineItem& item) { item.extra = image; };
  std::any kept;
  {
    const JpegFile copy(file.begin(), file.end());
    kept =
        Pipeline(2, [&](std::size_t /*index*/) { return ImageBytes{copy}; }, {detect_stage(model), keep}).next()->extra;
  }
  const auto& image = std::any_cast<const Image&>(kept);
  EXPECT_NE(DeferredPixels::of(image), nullptr);
  EXPECT_EQ(to_jpeg(image, 100), to_jpeg(Image::decode(file), 100));
}

TEST_F(OnCardDecoding, AModelReadsAnImageInTheMemoryOfItsGpu) {
  const Image image = Image::decode(make_jpeg({}, random_));
  const Model model = Model::load(data_path("shapes"), {.device = "cuda", .max_batch = 1});
  const std::unique_ptr<Buffer> memory = copy_to_gpu(image);
  ImageView view{.data = memory->handle(), .width = image.width(), .height = image.height(), .cuda = CudaMemory{}};
  for (const DetectOptions& options :
       {DetectOptions{.threshold = 0.001F}, DetectOptions{.threshold = 0.001F, .tile = true}}) {
    EXPECT_EQ(model.detect(view, options), model.detect(image, options));
  }
  EXPECT_EQ(model.detect_async({view, nullptr}, {.threshold = 0.001F}).get(),
            model.detect(image, {.threshold = 0.001F}));
  view.data = image.view().data;
  EXPECT_THAT(message_of<ArgumentError>([&] { model.detect(view); }),
              testing::HasSubstr("not in the memory of cuda:0"));
}

TEST(ImageOnGpu, IsRefusedWhereTheHostWouldReadIt) {
  const std::uint8_t pixel = 0;
  const ImageView view{.data = &pixel, .width = 1, .height = 1, .channels = 1, .cuda = CudaMemory{}};
  const Model model = Model::load(data_path("shapes"), {.device = "cpu", .threads = 1});
  EXPECT_THAT(message_of<ArgumentError>([&] { model.detect(view); }), testing::HasSubstr("not in the memory of cpu"));
  const auto says_so = testing::HasSubstr("Copy it to the host");
  EXPECT_THAT(message_of<ArgumentError>([&] { to_jpeg(view); }), says_so);
  EXPECT_THAT(message_of<ArgumentError>([&] { draw(view, {}); }), says_so);
  EXPECT_THAT(message_of<ArgumentError>([&] { crop(view, {0, 0, 1, 1}); }), says_so);
  EXPECT_THAT(message_of<ArgumentError>([&] { return Image(view); }), says_so);
}

}  // namespace
}  // namespace nightglass::test
