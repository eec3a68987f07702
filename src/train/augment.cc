#include "train/augment.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "backend/collage_packer.h"
#include "base/errors.h"
#include "detect/tiles.h"

namespace nightglass {
namespace {

using ops::Projection;
using ops::Rectangle;

/// Draws from a stream, one after another.
class Rng {
 public:
  explicit Rng(const RandomStream& stream) : stream_(stream) {}

  double unit() { return stream_.uniform(position_++); }
  bool coin() { return unit() < 0.5; }
  float between(float low, float high) { return low + (high - low) * static_cast<float>(unit()); }
  /// A factor up to `most`, or its reciprocal.
  float scale(float most) {
    const float factor = between(1, most);
    return coin() ? factor : 1 / factor;
  }
  std::uint32_t bits() { return static_cast<std::uint32_t>(stream_.bits(position_++)); }

 private:
  const RandomStream& stream_;
  std::uint64_t position_ = 0;
};

/// Pixels cut off each side of the source; negative ones are added.
struct Margins {
  float left;
  float right;
  float top;
  float bottom;
};

/// With the deviation that OpenCV derives from the length.
std::vector<float> gaussian(int taps) {
  const int half = taps / 2;
  const float deviation = 0.3F * static_cast<float>(half - 1) + 0.8F;
  std::vector<float> weights;
  for (int i = -half; i <= half; ++i)
    weights.push_back(std::exp(-static_cast<float>(i * i) / (2 * deviation * deviation)));
  const float sum = std::accumulate(weights.begin(), weights.end(), 0.F);
  for (float& weight : weights) weight /= sum;
  return weights;
}

class Augmenter {
 public:
  Augmenter(const Augmentation& settings, Size size, const RandomStream& random,
            FunctionRef<LabelledSource(double)> pick)
      : settings_(settings), size_(size), whole_{0, 0, size.width, size.height}, rng_(random), pick_(pick) {
    result_.collage.size = size;
  }

  Augmented classifier_image() {
    const LabelledSource source = pick_(rng_.unit());
    const auto width = static_cast<float>(source.image->size().width);
    const auto height = static_cast<float>(source.image->size().height);
    const float aspect = rng_.scale(settings_.aspect);
    const int least = settings_.least_crop > 0 ? settings_.least_crop : size_.width;
    const int most = std::max(least, settings_.most_crop > 0 ? settings_.most_crop : 2 * size_.width);
    const float zoom =
        rng_.between(static_cast<float>(least), static_cast<float>(most)) / std::min(height, width * aspect);
    const float angle = rng_.between(-settings_.angle, settings_.angle) * std::numbers::pi_v<float> / 180;
    const auto slide = [&](float length, int crop) {
      return rng_.between(-0.5F, 0.5F) * std::max(length * zoom - static_cast<float>(crop), 0.F);
    };
    const float mirror = settings_.flip && rng_.coin() ? -1 : 1;
    const float x = slide(width * aspect, size_.width) - mirror * static_cast<float>(size_.width - 1) / 2;
    const float y = slide(height, size_.height) - static_cast<float>(size_.height - 1) / 2;

    const auto turn = [&](float u, float v) {
      return Projection::Point{(std::cos(angle) * u - std::sin(angle) * v) / zoom / aspect,
                               (std::sin(angle) * u + std::cos(angle) * v) / zoom};
    };
    add_patch(whole_, source,
              {{turn(x, y).x + (width - 1) / 2, turn(x, y).y + (height - 1) / 2}, turn(mirror, 0), turn(0, 1)});
    result_.truths = source.truths;
    return std::move(result_);
  }

  Augmented detector_image() {
    const LabelledSource first = pick_(rng_.unit());
    const bool combines = (settings_.mosaic || settings_.mixup) && rng_.coin();
    if (combines && settings_.mosaic) {
      const auto cut = [&](int extent) {
        return static_cast<int>(rng_.between(0.2F, 0.8F) * static_cast<float>(extent));
      };
      const int x = cut(size_.width);
      const int y = cut(size_.height);
      place({0, 0, x, y}, first);
      for (const Rectangle& area :
           {Rectangle{x, 0, size_.width, y}, {0, y, x, size_.height}, {x, y, size_.width, size_.height}}) {
        place(area, pick_(rng_.unit()));
      }
    } else {
      place(whole_, first);
    }
    result_.collage.mixed = combines && !settings_.mosaic;
    if (result_.collage.mixed) place(whole_, pick_(rng_.unit()));
    std::vector<Truth>& truths = result_.truths;
    for (std::size_t i = truths.size(); i > 1; --i)
      std::swap(truths[i - 1], truths[static_cast<std::size_t>(rng_.unit() * static_cast<double>(i))]);
    truths.resize(std::min<std::size_t>(truths.size(), settings_.most_boxes));
    return std::move(result_);
  }

 private:
  ops::Patch& last_patch() { return result_.collage.patches[result_.collage.count - 1]; }

  void add_patch(const Rectangle& area, const LabelledSource& source, const Projection& projection) {
    const float hue = rng_.between(-settings_.hue, settings_.hue);
    const ops::ColourChange colour{hue - std::trunc(hue), rng_.scale(settings_.saturation),
                                   rng_.scale(settings_.exposure)};
    result_.storage.at(result_.collage.count++).source = source.image;
    last_patch() = {area, source.image->picture(), projection, colour};
  }

  Margins draw_margins(float width, float height) {
    const auto jitter = [&](float extent) {
      return std::trunc(rng_.between(-settings_.jitter, settings_.jitter) * extent);
    };
    Margins m{jitter(width), jitter(width), jitter(height), jitter(height)};
    const float ratio = std::max(settings_.resize, 1 / settings_.resize);
    for (const auto& [across, down] : {std::pair(&m.left, &m.top), std::pair(&m.right, &m.bottom)}) {
      const float share = rng_.between((1 - ratio) / 2, settings_.resize < 1 ? 0 : (1 - 1 / ratio) / 2);
      *across += std::trunc(share * width);
      *down += std::trunc(share * height);
    }
    if (settings_.letterbox) {
      const float wanted = static_cast<float>(size_.width) / static_cast<float>(size_.height);
      const float wider = std::max(height * wanted - width, 0.F) / 2;
      const float taller = std::max(width / wanted - height, 0.F) / 2;
      m = {m.left - wider, m.right - wider, m.top - taller, m.bottom - taller};
    }
    // Margins that meet would leave no window.
    return width - m.left - m.right >= 1 && height - m.top - m.bottom >= 1 ? m : Margins{};
  }

  /// A window with the size of one of detection's tiles. Most show an object whole, as large pictures are mostly empty.
  Tile draw_tile(const LabelledSource& source) {
    constexpr double kShareWithObject = 0.75;
    const Size picture = source.image->size();
    if (!settings_.tile_for) return {0, 0, picture.width, picture.height};
    const std::vector<std::vector<Tile>> grids = tile_pyramid(picture, *settings_.tile_for);
    // Each grid has about a quarter of the tiles of the one before.
    std::size_t level = 0;
    while (level + 1 < grids.size() && rng_.unit() < 0.25) ++level;
    Box shown{rng_.between(0, static_cast<float>(picture.width)), rng_.between(0, static_cast<float>(picture.height))};
    if (!source.truths.empty() && rng_.unit() < kShareWithObject) {
      const auto index = static_cast<std::size_t>(rng_.unit() * static_cast<double>(source.truths.size()));
      shown = to_pixels(source.truths[index].box, picture);
    }
    const auto fits = [&](const Tile& tile) {
      return shown.width <= static_cast<float>(tile.width) && shown.height <= static_cast<float>(tile.height);
    };
    while (level + 1 < grids.size() && !fits(grids[level][0])) ++level;
    const auto start = [&](float low, float length, int side, int extent) {
      return std::clamp(static_cast<int>(rng_.between(low + length - static_cast<float>(side), low)), 0, extent - side);
    };
    const Tile& tile = grids[level][0];
    return {start(shown.left, shown.width, tile.width, picture.width),
            start(shown.top, shown.height, tile.height, picture.height), tile.width, tile.height};
  }

  /// Where the part of an augmented image that an area shows begins, along one axis. A quadrant shows the diagonally
  /// opposite corner of its image, moved inwards past the padding.
  static int view_start(int begin, int end, int extent, float padding_before, float padding_after) {
    const int room = extent - (end - begin);
    const auto skip = [&](float padding) {
      return std::clamp(static_cast<int>(padding * static_cast<float>(extent)), 0, room);
    };
    return begin == 0 ? room - skip(padding_after) : skip(padding_before);
  }

  void place(const Rectangle& area, const LabelledSource& source) {
    const auto width = static_cast<float>(source.image->size().width);
    const auto height = static_cast<float>(source.image->size().height);
    const Tile tile = draw_tile(source);
    const auto tile_width = static_cast<float>(tile.width);
    const auto tile_height = static_cast<float>(tile.height);
    Margins m = draw_margins(tile_width, tile_height);
    m = {m.left + static_cast<float>(tile.left), m.right + (width - tile_width - static_cast<float>(tile.left)),
         m.top + static_cast<float>(tile.top), m.bottom + (height - tile_height - static_cast<float>(tile.top))};
    const bool mirrored = settings_.flip && rng_.coin();
    const int dx = view_start(area.left, area.right, size_.width, -(mirrored ? m.right : m.left) / tile_width,
                              -(mirrored ? m.left : m.right) / tile_width) -
                   area.left;
    const int dy =
        view_start(area.top, area.bottom, size_.height, -m.top / tile_height, -m.bottom / tile_height) - area.top;

    // The source's position of the canvas's edge, and source pixels for each of the canvas's.
    const float step_x = (mirrored ? -1.F : 1.F) * (width - m.left - m.right) / static_cast<float>(size_.width);
    const float step_y = (height - m.top - m.bottom) / static_cast<float>(size_.height);
    const float edge_x = (mirrored ? width - m.right : m.left) + static_cast<float>(dx) * step_x;
    const float edge_y = m.top + static_cast<float>(dy) * step_y;
    add_patch(area, source, {{edge_x + (step_x - 1) / 2, edge_y + (step_y - 1) / 2}, {step_x, 0}, {0, step_y}});

    const Rectangle& bounds = settings_.mosaic_bound ? area : whole_;
    std::vector<Rectangle> boxes;
    for (const auto& [class_id, box] : source.truths) {
      const auto [left, right] = moved(box.x, box.width, width, edge_x, step_x, std::max(bounds.left, -dx),
                                       std::min(bounds.right, size_.width - dx));
      const auto [top, bottom] = moved(box.y, box.height, height, edge_y, step_y, std::max(bounds.top, -dy),
                                       std::min(bounds.bottom, size_.height - dy));
      if (right - left < 1 || bottom - top < 1) continue;
      // A sliver of an object is left to the tiles that show more of it.
      const float whole = box.width * width / std::abs(step_x) * box.height * height / step_y;
      if (settings_.tile_for && (right - left) * (bottom - top) < whole / 5) continue;
      const float labelled = whole * share_inside(box.x, box.width) * share_inside(box.y, box.height);
      if (!settings_.tile_for && (right - left) * (bottom - top) < labelled * settings_.least_visible) continue;
      const auto w = static_cast<float>(size_.width);
      const auto h = static_cast<float>(size_.height);
      result_.truths.push_back(
          {class_id, {(left + right) / 2 / w, (top + bottom) / 2 / h, (right - left) / w, (bottom - top) / h}});
      boxes.push_back(
          {static_cast<int>(left), static_cast<int>(top), static_cast<int>(right), static_cast<int>(bottom)});
    }
    degrade(boxes);
  }

  /// Of a box that may overhang its image, along one axis.
  static float share_inside(float centre, float size) {
    return (std::min(centre + size / 2, 1.F) - std::max(centre - size / 2, 0.F)) / size;
  }

  /// A box's two edges along one axis, clipped to its image, in pixels of the canvas, and clipped again.
  static std::pair<float, float> moved(float centre, float size, float extent, float edge, float step, int least,
                                       int most) {
    const auto onto_canvas = [&](float position) {
      return std::clamp((std::clamp(position, 0.F, 1.F) * extent - edge) / step, static_cast<float>(least),
                        static_cast<float>(most));
    };
    const float first = onto_canvas(centre - size / 2);
    const float second = onto_canvas(centre + size / 2);
    return {std::min(first, second), std::max(first, second)};
  }

  void blur(int taps, const std::vector<Rectangle>& sharp) {
    Augmented::Storage& storage = result_.storage.at(result_.collage.count - 1);
    storage.blur_weights = std::make_shared<const std::vector<float>>(gaussian(taps));
    storage.sharp = std::make_shared<const std::vector<Rectangle>>(sharp);
    last_patch().blur = {taps, static_cast<int>(sharp.size()), storage.blur_weights->data(), storage.sharp->data()};
  }

  void degrade(const std::vector<Rectangle>& boxes) {
    if (const double choice = settings_.blur > 0 ? 3 * rng_.unit() : 0; choice >= 1) {
      constexpr int kBackgroundTaps = 17;
      int taps = settings_.blur;
      for (const Rectangle& box : boxes)
        taps = std::min(taps, std::min(box.right - box.left, box.bottom - box.top) / 8);
      if (choice < 2 || settings_.blur == 1) {
        blur(kBackgroundTaps, boxes);
      } else if (taps > 1) {
        blur(taps / 2 * 2 + 1, {});
      }
    }
    if (settings_.noise > 0 && rng_.coin())
      last_patch().noise = {static_cast<float>(std::min(settings_.noise, 127)), rng_.bits()};
  }

  const Augmentation& settings_;
  Size size_;
  Rectangle whole_;
  Rng rng_;
  FunctionRef<LabelledSource(double)> pick_;
  Augmented result_;
};

float real_within(Section& section, std::string_view key, float least, float most) {
  const float value = section.real(key);
  if (!(value >= least && value <= most))
    section.reject(key, fmt::format("found {}={}; expected {} to {}", key, value, least, most));
  return value;
}

}  // namespace

Augmentation Augmentation::read(Cfg& cfg) {
  Section& net = cfg.net;
  // Darknet takes 0 for "no change" in these.
  const auto factor = [&](std::string_view key) { return net.real(key) == 0 ? 1 : real_within(net, key, 0.01F, 100); };
  Augmentation settings{.flip = net.flag("flip"),
                        .hue = real_within(net, "hue", 0, 100),
                        .saturation = factor("saturation"),
                        .exposure = factor("exposure"),
                        .letterbox = net.flag("letter_box"),
                        .blur = net.integer("blur", 0, 255),
                        .noise = net.integer("gaussian_noise", 0),
                        .mixup = net.flag("mixup"),
                        .mosaic = net.flag("mosaic"),
                        .mosaic_bound = net.flag("mosaic_bound"),
                        .size_step = net.integer("resize_step", 1, 1024),
                        .aspect = factor("aspect"),
                        .angle = real_within(net, "angle", 0, 360),
                        .least_crop = net.has("min_crop") ? net.integer("min_crop", 1) : 0,
                        .most_crop = net.has("max_crop") ? net.integer("max_crop", 1) : 0};
  for (Section& head : cfg.layers) {
    if (head.name() != "yolo" && head.name() != "region") continue;
    settings.detector = true;
    settings.jitter = real_within(head, "jitter", 0, 10);
    settings.resize = real_within(head, "resize", 0.1F, 10);
    settings.most_boxes = head.integer("max", 1);
    const float random = real_within(head, "random", 0, 10);
    settings.multi_scale = random == 1 ? 1.4F : (random == 0 ? 0 : std::max(random, 1 / random));
  }
  for (const std::string_view key : {"mosaic", "mixup", "blur", "gaussian_noise"}) {
    if (!settings.detector && net.flag(key))
      net.warn(net.line_of(key), fmt::format("{} is not honoured for a classifier", key));
  }
  return settings;
}

Size Augmentation::size_at(std::int64_t iteration, int iterations, Size usual, std::uint64_t seed) const {
  if (multi_scale == 0) return usual;
  constexpr std::uint64_t kStreams = 2ULL << 40;
  const std::int64_t period = iteration / 10;
  const RandomStream random(seed, kStreams + period);
  // The largest comes first, so that a lack of memory shows at once.
  const float factor = period == 0 || 10 * period >= iterations - 100 ? multi_scale : Rng(random).scale(multi_scale);
  const auto scaled = [&](int side) {
    return static_cast<int>(std::lround(factor * static_cast<float>(side) / static_cast<float>(size_step) + 1)) *
           size_step;
  };
  const Size size{scaled(usual.width), scaled(usual.height)};
  return factor < 1 && (size.width > usual.width || size.height > usual.height) ? usual : size;
}

void Augmented::fit_to_send() {
  for (int i = 0; i < collage.count; ++i) {
    ops::Patch& patch = collage.patches[i];
    if (CollagePacker::takes(collage, patch)) continue;
    auto painted = std::make_shared<const SourceImage>(patch);
    const Projection shift{{-static_cast<float>(patch.area.left), -static_cast<float>(patch.area.top)}};
    patch = {patch.area, painted->picture(), shift};
    storage.at(i) = {std::move(painted)};
  }
}

Augmented augment(const Augmentation& settings, Size size, const RandomStream& random,
                  FunctionRef<LabelledSource(double)> pick) {
  Augmenter augmenter(settings, size, random, pick);
  return settings.detector ? augmenter.detector_image() : augmenter.classifier_image();
}

}  // namespace nightglass
