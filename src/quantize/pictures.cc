#include "quantize/pictures.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/file.h"
#include "base/strings.h"
#include "dataset/dataset.h"
#include "media/frame.h"
#include "media/raster.h"
#include "nightglass/inputs.h"

namespace nightglass::calibration {
namespace {

/// More would not change the ranges. A large input gets fewer, to stay near `kPictureValues` in all.
constexpr std::int64_t kMostPictures = 100;
constexpr std::int64_t kFewestPictures = 16;
constexpr std::int64_t kPictureValues = 64 << 20;

template <class Value>
Image resample(const Frame& frame, const Shape& input) {
  constexpr float kWhite = std::numeric_limits<Value>::max();
  const auto values = std::make_shared<std::vector<Value>>(elements(input));
  auto next = values->begin();
  for (const ops::Tap& row : frame.rows) {
    for (const ops::Tap& column : frame.columns) {
      for (int c = 0; c < input.channels; ++c) {
        const float level = ops::sample(frame.pixels, c, row, column, false) * kWhite + 0.5F;
        *next++ = static_cast<Value>(level > 0 ? std::min(level, kWhite) : 0);
      }
    }
  }
  const Sample sample = sizeof(Value) == 1 ? Sample::uint8 : Sample::uint16;
  return {{values->data(), input.width, input.height, input.channels, sample}, values};
}

/// Deeper samples keep 16 bits, so that the cost of rounding them shows.
Image fit_to_network(const ImageView& image, const Shape& input, Fit fit) {
  const NetworkPixels converted = pixels_for_network(image, input.channels);
  require_unit_range<ArgumentError>(image);
  const Frame frame = make_frame(converted.pixels, {input.width, input.height}, fit, Resize::darknet);
  return image.sample == Sample::uint8 ? resample<std::uint8_t>(frame, input) : resample<std::uint16_t>(frame, input);
}

/// Every pixel is like the next.
bool is_blank(const ImageView& image) {
  const ops::Pixels source = pixels_for_network(image, image.channels).pixels;
  for (int c = 0; c < image.channels; ++c) {
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < image.width; ++x) {
        if (ops::read_sample(source, c, y, x) != ops::read_sample(source, c, 0, 0)) return false;
      }
    }
  }
  return true;
}

bool is_video(const ImageInput& input) {
  const auto* path = std::get_if<std::filesystem::path>(&input);
  return path != nullptr && input_kind(path->string()) != InputKind::other;
}

class PictureReader {
 public:
  PictureReader(const Shape& input, Fit fit, const QuantizeOptions& options)
      : input_(input), fit_(fit), options_(options) {}

  void read_images(std::span<const ImageInput> images) {
    const auto fit = [this](const Image& image, PipelineItem& item) {
      if (!is_blank(image)) item.extra = fit_to_network(image, input_, fit_);
    };
    Pipeline pipeline(images.size(), [&](std::size_t index) { return images[index]; }, {fit},
                      {options_.threads, options_.read, progress("Reading the pictures")});
    while (const std::optional<PipelineItem> item = pipeline.next()) {
      try {
        if (item->error) std::rethrow_exception(item->error);
        if (item->extra.has_value()) pictures.images.push_back(std::any_cast<Image>(item->extra));
      } catch (const InputError& error) {
        if (images.size() == 1 || item->size != Size{}) throw;
        pictures.warnings.push_back(fmt::format("{}. It is left out", error.what()));
      }
    }
  }

  void read_video(const std::filesystem::path& path, std::size_t wanted) {
    VideoStream stream(path.string(), VideoOptions{.ignore_rotation = options_.read.ignore_exif});
    // Without a length, a frame of each second.
    const std::size_t frames =
        stream.info().frames.value_or(static_cast<std::int64_t>(stream.info().frame_rate) * wanted);
    const std::vector<std::size_t> chosen = spread(std::max<std::size_t>(frames, 1), wanted);
    const Progress report = progress("Reading " + stream.info().name);
    report(0, chosen.size());
    for (std::size_t done = 0, index = 0; done < chosen.size(); ++index) {
      const std::optional<VideoFrame> frame = stream.next();
      if (!frame) return report(chosen.size(), chosen.size());
      if (index != chosen[done]) continue;
      if (!is_blank(frame->image)) pictures.images.push_back(fit_to_network(frame->image, input_, fit_));
      report(++done, chosen.size());
    }
  }

  Pictures pictures;

 private:
  Progress progress(const std::string& pass) const { return std::bind_front(options_.progress, pass); }

  Shape input_;
  Fit fit_;
  const QuantizeOptions& options_;
};

}  // namespace

std::vector<std::size_t> spread(std::size_t total, std::size_t count) {
  std::vector<std::size_t> chosen(std::min(total, count));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = i * total / chosen.size();
  return chosen;
}

std::vector<ImageInput> list_pictures(std::span<const ImageInput> given, ProtectedInputs& inputs) {
  if (given.empty()) fail<ArgumentError>("there are no pictures; expected some like those that the model will see");
  std::vector<ImageInput> listed;
  for (const ImageInput& one : given) {
    const auto* path = std::get_if<std::filesystem::path>(&one);
    if (path == nullptr) {
      listed.push_back(one);
      continue;
    }
    inputs.add(*path);
    if (const std::string extension = lower_case(path->extension().string());
        extension == ".yaml" || extension == ".yml" || extension == ".json" || extension == ".data") {
      const Dataset dataset = Dataset::read(*path);
      protect(dataset, inputs);
      for (const Example& example : (dataset.train.examples.empty() ? dataset.valid : dataset.train).examples)
        listed.emplace_back(example.image);
      continue;
    }
    for (const Input& input : list_inputs(std::array{path->string()}).inputs) {
      if (input.failure) std::rethrow_exception(input.failure);
      if (input.is_stream())
        fail<ArgumentError>("{} is a camera or a stream; expected pictures or a video file of it", input.name());
      std::error_code ignored;
      if (input.is_image() && !std::filesystem::exists(input.path, ignored)) InputFile::open(input.path);  // says why
      inputs.add(input.path);
      listed.emplace_back(input.path);
    }
  }
  return listed;
}

Pictures read_pictures(std::span<const ImageInput> listed, const Shape& input, Fit fit,
                       const QuantizeOptions& options) {
  const std::size_t most = std::clamp(kPictureValues / elements(input), kFewestPictures, kMostPictures);
  std::vector<ImageInput> images;
  std::vector<std::filesystem::path> videos;
  for (const std::size_t index : spread(listed.size(), most)) {
    if (is_video(listed[index])) {
      videos.push_back(std::get<std::filesystem::path>(listed[index]));
    } else {
      images.push_back(listed[index]);
    }
  }
  PictureReader reader(input, fit, options);
  if (!images.empty()) reader.read_images(images);
  for (const std::filesystem::path& video : videos) reader.read_video(video, (most - images.size()) / videos.size());

  Pictures& pictures = reader.pictures;
  if (pictures.images.empty()) {
    fail<InputError>("the pictures are all blank{}; expected some like those that the model will see{}",
                     pictures.warnings.empty() ? "" : " or unreadable",
                     pictures.warnings.empty() ? "" : ". " + pictures.warnings.front());
  }
  return std::move(pictures);
}

}  // namespace nightglass::calibration
