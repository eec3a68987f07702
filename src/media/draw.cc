#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/errors.h"
#include "media/lettering.h"
#include "media/raster.h"
#include "nightglass/image.h"
#include "nightglass/tracking.h"

namespace nightglass {
namespace {

using Colour = std::array<std::uint8_t, 3>;

/// Right and bottom are one past the last pixel.
struct Rect {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;

  bool operator==(const Rect&) const = default;
  bool empty() const { return right <= left || bottom <= top; }
  std::int64_t area() const { return empty() ? 0 : std::int64_t{right - left} * (bottom - top); }
  Rect inset(int by) const { return {left + by, top + by, right - by, bottom - by}; }
  Rect intersect(const Rect& other) const {
    return {std::max(left, other.left), std::max(top, other.top), std::min(right, other.right),
            std::min(bottom, other.bottom)};
  }
};

/// Sizes in pixels, chosen to look the same when any picture is fitted to a screen.
struct Style {
  int text_height;
  int line_width;
  int padding;

  /// The labels of a crowd, such as tiles find, shrink with its boxes, or they would hide it.
  static int fitting_height(Size picture, std::span<const Detection> detections) {
    constexpr std::size_t kCrowd = 50;
    double height = std::sqrt(1.0 * picture.width * picture.height) / 34;
    if (detections.size() > kCrowd) {
      double sum = 0;
      for (const Detection& one : detections) sum += one.box.height;
      height = std::fmin(height, sum / static_cast<double>(detections.size()) / 4);
    }
    return static_cast<int>(std::max(12.0, height));
  }

  Style(Size picture, std::span<const Detection> detections)
      : text_height(fitting_height(picture, detections)), line_width((text_height + 2) / 7), padding(text_height / 5) {}
};

/// One detection, laid out.
struct Mark {
  const Detection* detection = nullptr;
  Rect box;
  TrackId track_id = -1;
  int depth = 0;  // how many better detections have the same box
  Rect label{};
  Lettering text{};
};

/// Strong colours that stand out from photographs, ordered so that close numbers differ most.
Colour palette_colour(std::int64_t number) {
  constexpr std::array<std::uint32_t, 20> kPalette{0xe5262f, 0x1c64f2, 0x2fd65a, 0xffc61a, 0xa335ee, 0x19d3e0, 0xff7a1a,
                                                   0xf541b4, 0xb4e61e, 0x5b3df0, 0x0a8a72, 0xff9e94, 0x6cb8ff, 0xa85a14,
                                                   0xd9a3ff, 0x1e7d22, 0xffe98a, 0xad1457, 0x7df5c4, 0x28418f};
  const std::uint32_t rgb = kPalette[static_cast<std::uint64_t>(number) % kPalette.size()];
  return {static_cast<std::uint8_t>(rgb >> 16), static_cast<std::uint8_t>(rgb >> 8), static_cast<std::uint8_t>(rgb)};
}

/// A track has its colour from its first frame, before it is confirmed.
Colour colour_of(const Mark& mark) {
  if (mark.track_id == -1) return palette_colour(mark.detection->class_id);
  return palette_colour(mark.track_id < 0 ? ~mark.track_id : mark.track_id);
}

/// Black or white, whichever stands out more.
Colour ink_on(const Colour& background) {
  const auto light = [&](int channel) { return std::pow(background[channel] / 255.0, 2.2); };
  const bool bright = 0.2126 * light(0) + 0.7152 * light(1) + 0.0722 * light(2) > 0.22;
  return bright ? Colour{0, 0, 0} : Colour{255, 255, 255};
}

/// The pixels of the picture that the box touches: none if it lies outside or is not made of numbers.
Rect visible_part(const Box& box, Size picture) {
  const auto span = [](double start, double length, int extent) -> std::array<int, 2> {
    if (!std::isfinite(start + length) || length < 0 || start >= extent || start + length < 0) return {};
    const auto first = static_cast<int>(std::clamp(std::round(start), 0.0, extent - 1.0));
    return {first, static_cast<int>(std::clamp<double>(std::round(start + length), first + 1, extent))};
  };
  const auto [left, right] = span(box.left, box.width, picture.width);
  const auto [top, bottom] = span(box.top, box.height, picture.height);
  return {left, top, right, bottom};
}

/// What a label at `place` would hide: other labels above all, and any object of which it covers a good part.
std::int64_t hidden_by(const Rect& place, std::span<const Mark> marks) {
  std::int64_t cost = 0;
  for (const Mark& mark : marks) {
    const std::int64_t covered = place.intersect(mark.box).area();
    cost += 16 * place.intersect(mark.label).area() + (6 * covered > mark.box.area() ? covered : 0);
  }
  return cost;
}

/// Tries above the box, then down its inside, then round it, and takes the first place that hides the least.
Rect place_label(const Rect& box, Size label, Size picture, std::span<const Mark> marks) {
  const auto at = [&](int left, int top) {
    left = std::max(0, std::min(left, picture.width - label.width));
    top = std::max(0, std::min(top, picture.height - label.height));
    return Rect{left, top, left + label.width, top + label.height};
  };
  std::vector<Rect> places{at(box.left, box.top >= label.height ? box.top - label.height : box.top)};
  for (int top = box.top, rows = 0; top < box.bottom && rows < 8; top += label.height, ++rows) {
    places.push_back(at(box.left, top));
  }
  places.push_back(at(box.left, box.bottom));
  places.push_back(at(box.right, box.top));
  places.push_back(at(box.left - label.width, box.top));
  places.push_back(at(box.left, box.top - 2 * label.height));
  return *std::ranges::min_element(places, {}, [&](const Rect& place) { return hidden_by(place, marks); });
}

/// Best first, so that the best labels get the best places.
std::vector<Mark> lay_out(std::span<const Detection> detections, std::span<const TrackId> track_ids, Size picture,
                          const Style& style) {
  std::vector<Mark> marks;
  for (const Detection& detection : detections) {
    const Rect box = visible_part(detection.box, picture);
    if (box.empty() || !std::isfinite(detection.score) || is_hidden(detection.name)) continue;
    marks.push_back({.detection = &detection,
                     .box = box,
                     .track_id = track_ids.empty() ? -1 : track_ids[&detection - detections.data()]});
  }
  std::ranges::stable_sort(marks, std::greater(), [](const Mark& mark) { return mark.detection->score; });

  // With more labels than this none can be read anyway, and comparing all pairs would be slow.
  constexpr std::size_t kMarksToAvoid = 200;
  const auto best = std::span(marks).first(std::min(marks.size(), kMarksToAvoid));
  for (std::size_t i = 0; i < marks.size(); ++i) {
    Mark& mark = marks[i];
    const Detection& detection = *mark.detection;
    const auto better = best.first(std::min(i, best.size()));
    mark.depth = static_cast<int>(std::ranges::count(better, mark.box, &Mark::box));
    mark.text = set_text(
        detection.name.empty() ? std::to_string(detection.class_id) : detection.name,
        fmt::format("{} {:.0f}%", mark.track_id < 0 ? "" : fmt::format(" #{}", mark.track_id), 100.0 * detection.score),
        style.text_height, picture.width - 2 * style.padding);
    const Size label{mark.text.size.width + 2 * style.padding, style.text_height + style.padding / 2 * 2};
    mark.label = place_label(mark.box, label, picture, best);
  }
  return marks;
}

class Canvas {
 public:
  explicit Canvas(Raster& rgb) : rgb_(rgb), bounds_{0, 0, rgb.size().width, rgb.size().height} {}

  void fill(const Rect& rect, const Colour& colour) {
    paint(rect, colour, [](int, int) { return 255; });
  }

  void outline(const Rect& rect, int width, const Colour& colour) {
    const Rect inner = rect.inset(width);
    if (inner.empty()) return fill(rect, colour);
    fill({rect.left, rect.top, rect.right, inner.top}, colour);
    fill({rect.left, inner.bottom, rect.right, rect.bottom}, colour);
    fill({rect.left, inner.top, inner.left, inner.bottom}, colour);
    fill({inner.right, inner.top, rect.right, inner.bottom}, colour);
  }

  /// Its ends may be far outside the picture.
  void line(Point from, Point to, int width, const Colour& colour) {
    const bool is_steep = std::abs(to.y - from.y) > std::abs(to.x - from.x);
    if (is_steep) {
      std::swap(from.x, from.y);
      std::swap(to.x, to.y);
    }
    if (from.x > to.x) std::swap(from, to);
    if (!(from.x < to.x)) return;
    const auto limit = static_cast<float>(std::max(bounds_.right, bounds_.bottom) + width);
    const auto pixel = [&](float place) { return static_cast<int>(std::fmin(std::fmax(place, -limit), limit)); };
    for (int step = pixel(from.x); step <= pixel(to.x); ++step) {
      const int side = pixel(from.y + (to.y - from.y) * (static_cast<float>(step) - from.x) / (to.x - from.x));
      const int left = (is_steep ? side : step) - width / 2;
      const int top = (is_steep ? step : side) - width / 2;
      fill({left, top, left + width, top + width}, colour);
    }
  }

  void write(const Lettering& text, int left, int top, const Colour& colour) {
    paint({left, top, left + text.size.width, top + text.size.height}, colour,
          [&](int x, int y) { return text.coverage[(y - top) * text.size.width + x - left]; });
  }

 private:
  template <class Opacity>
  void paint(const Rect& rect, const Colour& colour, const Opacity& opacity_at) {
    const Rect part = rect.intersect(bounds_);
    for (int y = part.top; y < part.bottom; ++y) {
      std::uint8_t* row = rgb_.row(y);
      for (int x = part.left; x < part.right; ++x) {
        const int opacity = opacity_at(x, y);
        for (int channel = 0; channel < 3; ++channel) {
          std::uint8_t& value = row[3 * x + channel];
          value = static_cast<std::uint8_t>((colour[channel] * opacity + value * (255 - opacity) + 127) / 255);
        }
      }
    }
  }

  Raster& rgb_;
  Rect bounds_;
};

/// Lines and zones, and a legend of their counts in the top left corner.
class CountPainter {
 public:
  CountPainter(Canvas& canvas, const Style& style, Size picture) : canvas_(canvas), style_(style), picture_(picture) {}

  void paint(const ObjectCounts& counts) {
    for (int number = 0; const auto& [line, classes] : counts.lines) {
      const Colour colour = next_colour();
      arrowed_line(line, colour);
      legend_.emplace_back(fmt::format("Line {}{}", ++number, classes.empty() ? ": 0" : ""), colour);
      for (const LineCount::Class& row : classes) {
        legend_.emplace_back(fmt::format("{}: {} forward, {} backward", row.name, row.forward, row.backward), colour);
      }
    }
    for (int number = 0; const auto& [zone, classes] : counts.zones) {
      const Colour colour = next_colour();
      for (std::size_t i = 0; i < zone.corners.size(); ++i) {
        canvas_.line(zone.corners[i], zone.corners[(i + 1) % zone.corners.size()], 2 * style_.line_width, colour);
      }
      legend_.emplace_back(fmt::format("Zone {}{}", ++number, classes.empty() ? ": 0" : ""), colour);
      for (const ZoneCount::Class& row : classes) {
        legend_.emplace_back(fmt::format("{}: {} inside, {} entered", row.name, row.occupancy, row.entries), colour);
      }
    }
    for (int top = 0; const auto& [words, colour] : legend_) {
      const Lettering text = set_text(words, "", style_.text_height, picture_.width - 2 * style_.padding);
      const int bottom = top + style_.text_height + style_.padding;
      canvas_.fill({0, top, text.size.width + 2 * style_.padding, bottom}, colour);
      canvas_.write(text, style_.padding, top + style_.padding / 2, ink_on(colour));
      top = bottom;
    }
  }

 private:
  /// From the far end of the palette, which few classes and tracks reach.
  Colour next_colour() { return palette_colour(19 - shapes_++ % 20); }

  /// An arrowhead at its middle points forward.
  void arrowed_line(const Line& line, const Colour& colour) {
    const auto& [a, b] = line;
    const float scale = static_cast<float>(style_.text_height) / 2 / std::hypot(b.x - a.x, b.y - a.y);
    const Point along{(b.x - a.x) * scale, (b.y - a.y) * scale};
    const Point middle{(a.x + b.x) / 2, (a.y + b.y) / 2};
    const Point tip{middle.x + 2 * along.y, middle.y - 2 * along.x};
    canvas_.line(a, b, 2 * style_.line_width, colour);
    canvas_.line({middle.x - along.x, middle.y - along.y}, tip, style_.line_width, colour);
    canvas_.line({middle.x + along.x, middle.y + along.y}, tip, style_.line_width, colour);
  }

  Canvas& canvas_;
  Style style_;
  Size picture_;
  int shapes_ = 0;
  std::vector<std::pair<std::string, Colour>> legend_;
};

}  // namespace

Image draw(const ImageView& image, std::span<const Detection> detections) {
  return draw(image, detections, {});
}

Image draw(const ImageView& image, std::span<const Detection> detections, std::span<const TrackId> track_ids,
           const ObjectCounts& counts) {
  return at_boundary([&] {
    if (!track_ids.empty() && track_ids.size() != detections.size()) {
      fail<ArgumentError>("there are {} boxes and {} track ids; expected as many", detections.size(), track_ids.size());
    }
    Raster rgb = to_rgb8(image);
    const Style style(rgb.size(), detections);
    std::vector<Mark> marks = lay_out(detections, track_ids, rgb.size(), style);
    std::ranges::reverse(marks);  // the best end up on top

    Canvas canvas(rgb);
    for (const Mark& mark : marks) {
      canvas.outline(mark.box.inset(mark.depth * style.line_width), style.line_width, colour_of(mark));
    }
    for (const Mark& mark : marks) {
      const Colour colour = colour_of(mark);
      canvas.fill(mark.label, colour);
      canvas.write(mark.text, mark.label.left + style.padding, mark.label.top + style.padding / 2, ink_on(colour));
    }
    CountPainter(canvas, Style(rgb.size(), {}), rgb.size()).paint(counts);
    return std::move(rgb).finish();
  });
}

}  // namespace nightglass
