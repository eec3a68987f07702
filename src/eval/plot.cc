#include "eval/plot.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/errors.h"
#include "base/strings.h"
#include "eval/average_precision.h"
#include "media/lettering.h"
#include "media/raster.h"

namespace nightglass {
namespace {

using Colour = std::uint32_t;

constexpr Colour kInk = 0x1f2933;
constexpr Colour kSoftInk = 0x616e7c;
constexpr Colour kGrid = 0xe8ebef;
constexpr std::array<Colour, 10> kPalette{0x2f6fde, 0xf08a24, 0x27a05c, 0xdc3c4c, 0x9061d6,
                                          0x1db4c4, 0xe667b5, 0x96603c, 0xa3b01e, 0x3c4f86};

constexpr Size kPicture{1120, 800};
constexpr int kLeft = 88;  // of the axes
constexpr int kTop = 116;
constexpr int kWidth = 680;
constexpr int kHeight = 600;
constexpr int kLegendLeft = kLeft + kWidth + 40;
constexpr int kLegendRight = kPicture.width - 36;

struct Point {
  double x = 0;
  double y = 0;
};

Point on_axes(double recall, double precision) {
  return {kLeft + recall * kWidth, kTop + (1 - precision) * kHeight};
}

double distance_to_segment(Point p, Point a, Point b) {
  const double dx = b.x - a.x;
  const double dy = b.y - a.y;
  const double along = std::clamp(((p.x - a.x) * dx + (p.y - a.y) * dy) / std::max(dx * dx + dy * dy, 1e-12), 0.0, 1.0);
  return std::hypot(a.x + along * dx - p.x, a.y + along * dy - p.y);
}

/// A white picture to draw on with smooth edges. Whole coordinates are the centres of pixels.
class Canvas {
 public:
  Canvas() { std::fill_n(raster_.row(0), raster_.bytes(), 255); }

  void blend(int x, int y, Colour colour, double cover) {
    if (x < 0 || y < 0 || x >= kPicture.width || y >= kPicture.height) return;
    std::uint8_t* pixel = raster_.row(y) + 3 * x;
    for (int channel = 0; channel < 3; ++channel) {
      const double ink = colour >> (16 - 8 * channel) & 0xFF;
      pixel[channel] = static_cast<std::uint8_t>(std::lround(std::lerp(pixel[channel], ink, cover)));
    }
  }

  void line(std::span<const Point> points, Colour colour, double width) {
    // Segments overlap at their ends, and each pixel is to be inked once.
    std::vector<std::size_t> touched;
    const double reach = width / 2 + 0.5;
    const auto within = [&](double a, double b, int extent) {
      return std::pair(std::max(0, static_cast<int>(std::min(a, b) - reach)),
                       std::min(extent - 1, static_cast<int>(std::max(a, b) + reach)));
    };
    for (std::size_t i = 1; i < points.size(); ++i) {
      const auto [left, right] = within(points[i - 1].x, points[i].x, kPicture.width);
      const auto [top, bottom] = within(points[i - 1].y, points[i].y, kPicture.height);
      for (int y = top; y <= bottom; ++y) {
        for (int x = left; x <= right; ++x) {
          const double cover = std::min(1.0, reach - distance_to_segment({1.0 * x, 1.0 * y}, points[i - 1], points[i]));
          const std::size_t at = y * kPicture.width + x;
          if (cover <= cover_[at]) continue;
          if (cover_[at] == 0) touched.push_back(at);
          cover_[at] = static_cast<float>(cover);
        }
      }
    }
    for (const std::size_t at : touched) {
      blend(static_cast<int>(at % kPicture.width), static_cast<int>(at / kPicture.width), colour,
            std::exchange(cover_[at], 0));
    }
  }

  enum class Align : std::uint8_t { left, centre, right, upward };

  /// `y` is the middle of the line. Upward text is centred on both.
  void text(std::string_view words, int x, int y, int height, Colour colour, Align align = Align::left,
            int room = kLegendRight - kLeft) {
    const auto [size, coverage] = set_text(words, "", height, room);
    const int start = align == Align::left ? 0 : -size.width / (align == Align::right ? 1 : 2);
    for (int row = 0; row < size.height; ++row) {
      for (int column = 0; column < size.width; ++column) {
        const int along = start + column;
        const int across = row - size.height / 2;
        const bool upward = align == Align::upward;
        blend(x + (upward ? across : along), y + (upward ? -along : across), colour,
              coverage[row * size.width + column] / 255.0);
      }
    }
  }

  Image finish() && { return std::move(raster_).finish(); }

 private:
  Raster raster_{kPicture, 3};
  std::vector<float> cover_ = std::vector<float>(kPicture.width * kPicture.height);
};

std::string tenths(double value) {
  return fmt::format("{:.1f}", value);
}

struct Axis {
  std::string_view name;
  std::function<std::string(double)> label = tenths;  ///< For a place from 0 to 1.
};

/// Axes, and a legend that grows downwards beside them.
class Chart {
 public:
  Chart(std::string_view title, std::string_view subtitle, const Axis& across = {"Recall"},
        const Axis& up = {"Precision"}) {
    using Align = Canvas::Align;
    canvas.text(title, kLeft, 42, 32, kInk);
    canvas.text(subtitle, kLeft, 77, 19, kSoftInk);
    for (int tenth = 10; tenth >= 0; --tenth) {
      const double value = tenth / 10.0;
      const Colour colour = tenth == 0 ? kSoftInk : kGrid;
      canvas.line(std::array{on_axes(value, 0), on_axes(value, 1)}, colour, 1);
      canvas.line(std::array{on_axes(0, value), on_axes(1, value)}, colour, 1);
      if (tenth % 2 != 0) continue;
      canvas.text(across.label(value), kLeft + kWidth * tenth / 10, kTop + kHeight + 20, 17, kSoftInk, Align::centre);
      canvas.text(up.label(value), kLeft - 10, kTop + kHeight - kHeight * tenth / 10, 17, kSoftInk, Align::right);
    }
    canvas.text(across.name, kLeft + kWidth / 2, kTop + kHeight + 52, 20, kInk, Align::centre);
    canvas.text(up.name, kLeft - 66, kTop + kHeight / 2, 20, kInk, Align::upward);
  }

  /// Steps, so that the area below is the AP.
  void curve(std::span<const CurvePoint> curve, Colour colour, double width) {
    std::vector<Point> points;
    double reached = 0;
    for (const auto& [recall, precision] : curve) {
      points.insert(points.end(), {on_axes(std::exchange(reached, recall), precision), on_axes(recall, precision)});
    }
    points.push_back(on_axes(reached, 0));
    canvas.line(points, colour, width);
  }

  void shade(std::span<const CurvePoint> curve, Colour colour) {
    for (int x = 1; x <= kWidth; ++x) {
      const auto top = static_cast<int>(std::ceil(on_axes(0, precision_at(curve, 1.0 * x / kWidth)).y));
      for (int y = top; y < kTop + kHeight; ++y) canvas.blend(kLeft + x, y, colour, 0.1);
    }
  }

  /// Adds a row, and returns the middle of its key, for which `keyed` leaves room.
  Point legend(std::string_view label, std::string_view value, Colour colour = kInk, bool keyed = false) {
    const int left = kLegendLeft + (keyed ? 36 : 0);
    const int y = std::exchange(legend_y_, legend_y_ + 32);
    canvas.text(label, left, y, 19, colour, Canvas::Align::left, kLegendRight - left - (value.empty() ? 0 : 66));
    if (!value.empty()) canvas.text(value, kLegendRight, y, 19, colour, Canvas::Align::right);
    return {kLegendLeft + 12.0, 1.0 * y};
  }

  void legend_of_line(std::string_view label, std::string_view value, Colour colour, double width) {
    const auto [x, y] = legend(label, value, kInk, true);
    canvas.line(std::array{Point{x - 11, y}, Point{x + 11, y}}, colour, width);
  }

  void legend_gap() { legend_y_ += 14; }

  Canvas canvas;

 private:
  int legend_y_ = kTop + 8;
};

std::string fraction(double value) {
  return fmt::format("{:.3f}", value);
}

/// Over all classes, as the mAP is.
std::vector<Point> mean_curve(const DetectorFigures& figures) {
  std::vector<Point> points;
  for (int x = 0; x <= kWidth; x += 2) {
    const double recall = 1.0 * x / kWidth;
    double sum = 0;
    for (const DetectorFigures::Class& one : figures.classes) sum += precision_at(one.curve, recall);
    points.push_back(on_axes(recall, sum / static_cast<double>(figures.classes.size())));
  }
  return points;
}

/// `present` is ordered by falling number of truths.
Image plot_all(const DetectorFigures& figures, std::span<const std::size_t> present, std::span<const std::string> names,
               float iou) {
  const std::size_t absent = names.size() - present.size();
  Chart chart(
      "Precision and recall",
      fmt::format(
          "mAP {} at an IoU of {}{}", fraction(figures.map), iou,
          absent > 0 ? fmt::format(", with 0 for the {} of {} classes that have no box", absent, names.size()) : ""));
  const std::size_t shown = std::min(present.size(), kPalette.size());
  for (std::size_t i = shown; i-- > 0;) chart.curve(figures.classes[present[i]].curve, kPalette[i], 2.2);
  chart.legend(shown < present.size() ? "Commonest classes" : "Class", "AP", kSoftInk);
  for (std::size_t i = 0; i < shown; ++i) {
    chart.legend_of_line(names[present[i]], fraction(figures.classes[present[i]].average_precision), kPalette[i], 3);
  }
  if (names.size() > 1) {
    const std::vector<Point> mean = mean_curve(figures);
    chart.canvas.line(mean, 0xffffff, 7);
    chart.canvas.line(mean, kInk, 4);
    chart.legend_gap();
    chart.legend_of_line(fmt::format("Mean of all {}", names.size()), fraction(figures.map), kInk, 4);
  }
  return std::move(chart.canvas).finish();
}

Image plot_class(const DetectorFigures::Class& one, const std::string& name, float iou) {
  Chart chart(name, fmt::format("Precision and recall at an IoU of {}", iou));
  chart.shade(one.curve, kPalette[0]);
  chart.curve(one.curve, kPalette[0], 3);
  chart.legend_of_line("AP", fraction(one.average_precision), kPalette[0], 3);
  chart.legend("Boxes", std::to_string(one.truths));
  chart.legend("Found at any score", std::to_string(one.curve.size()));
  chart.legend_gap();
  chart.legend("Above the threshold", "", kSoftInk);
  chart.legend("Precision", fraction(one.counts.precision));
  chart.legend("Recall", fraction(one.counts.recall));
  chart.legend("F1", fraction(one.counts.f1));
  return std::move(chart.canvas).finish();
}

/// Letters and digits only, so that no name can lead out of the folder or offend a file system.
std::string file_stem(std::size_t class_id, std::string_view name) {
  constexpr std::size_t kLongest = 48;
  std::string stem = std::to_string(class_id) + "-";
  for (const char c : name.substr(0, kLongest)) {
    if (is_alphanumeric(c) || stem.back() != '-') stem += is_alphanumeric(c) ? c : '-';
  }
  if (stem.back() == '-') stem.pop_back();
  return stem;
}

}  // namespace

Image plot_training(const TrainingCurves& curves) {
  // The loss falls by orders of magnitude, so its axis is logarithmic, from one power of ten to another.
  const auto exponent = [](const TrainingCurves::Point& point) { return std::log10(std::max(point.value, 1e-6)); };
  const auto [lowest, highest] = std::ranges::minmax(curves.losses, {}, exponent);
  const double bottom = std::floor(exponent(lowest));
  const double span = std::max(1.0, std::ceil(exponent(highest)) - bottom);
  const double iterations = std::max(curves.iterations, curves.losses.back().iteration);
  const auto loss_label = [&](double at) {
    const double loss = std::pow(10, bottom + at * span);
    return loss < 100 ? fmt::format("{:.2g}", loss) : fmt::format("{:.0f}", loss);
  };
  Chart chart(curves.name, fmt::format("Iteration {} of {}", curves.losses.back().iteration, curves.iterations),
              {"Iteration", [&](double at) { return fmt::format("{:.0f}", at * iterations); }},
              {"Average loss", loss_label});

  std::vector<Point> points;
  points.reserve(curves.losses.size());
  for (const auto& point : curves.losses)
    points.push_back(on_axes(point.iteration / iterations, (exponent(point) - bottom) / span));
  chart.canvas.line(points, kPalette[0], 2.2);
  chart.legend_of_line("Average loss", fmt::format("{:.3g}", curves.losses.back().value), kPalette[0], 3);
  if (curves.scores.empty()) return std::move(chart.canvas).finish();

  points.clear();
  for (const auto& [iteration, score] : curves.scores) {
    const Point point = on_axes(iteration / iterations, score);
    // At most one for each column of pixels, so that the cost is bounded.
    if (!points.empty() && point.x < points.back().x + 1 && iteration != curves.scores.back().iteration) continue;
    points.push_back(point);
    chart.canvas.line(std::array{points.back(), points.back()}, kPalette[1], 7);
  }
  chart.canvas.line(points, kPalette[1], 2.2);
  for (int fifth = 0; fifth <= 5; ++fifth)
    chart.canvas.text(tenths(fifth / 5.0), kLeft + kWidth + 7, kTop + kHeight - kHeight * fifth / 5, 17, kPalette[1]);
  chart.legend_of_line(curves.score_name, fraction(curves.scores.back().value), kPalette[1], 3);
  chart.legend("Best " + curves.score_name,
               fraction(std::ranges::max(curves.scores, {}, &TrainingCurves::Point::value).value));
  return std::move(chart.canvas).finish();
}

void write_plots(const std::filesystem::path& folder, const DetectorFigures& figures,
                 std::span<const std::string> names, float iou) {
  std::vector<std::size_t> present;
  for (std::size_t id = 0; id < figures.classes.size(); ++id) {
    if (figures.classes[id].truths == 0) continue;
    present.push_back(id);
    plot_class(figures.classes[id], names[id], iou).write(folder / (file_stem(id, names[id]) + ".png"));
  }
  std::ranges::stable_sort(present, std::greater(), [&](std::size_t id) { return figures.classes[id].truths; });
  plot_all(figures, present, names, iou).write(folder / "all.png");
}

}  // namespace nightglass
