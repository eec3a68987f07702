#include "train/input_size.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "detect/tiles.h"

namespace nightglass {
namespace {

double area_of(Size size) {
  return static_cast<double>(size.width) * size.height;
}

double aspect_of(Size size) {
  return static_cast<double>(size.width) / size.height;
}

/// The geometric mean of a measure of the pictures, or `fallback` if their sizes are not known.
double typical(const Split& split, double (*measure)(Size), double fallback) {
  double sum = 0;
  int count = 0;
  for (const Example& example : split.examples) {
    if (example.size == Size{}) continue;
    sum += std::log(measure(example.size));
    ++count;
  }
  return count > 0 ? std::exp(sum / count) : fallback;
}

/// The size in multiples of `step` that is nearest in area and in proportions.
Size nearest_size(double area, double aspect, Size step) {
  const auto round = [](double side, int unit, int more) {
    return std::max(static_cast<int>(side / unit) + more, 1) * unit;
  };
  Size best{};
  double least = std::numeric_limits<double>::infinity();
  for (const auto& [wider, taller] : {std::pair(0, 0), {1, 0}, {0, 1}, {1, 1}}) {
    const Size size{round(std::sqrt(area * aspect), step.width, wider),
                    round(std::sqrt(area / aspect), step.height, taller)};
    const double distance = std::abs(std::log(area_of(size) / area)) + std::abs(std::log(aspect_of(size) / aspect));
    if (distance >= least) continue;
    least = distance;
    best = size;
  }
  return best;
}

/// Darknet wants multiples of 32, unless the model shows that it does without.
int size_step(int side, int stride) {
  constexpr int kDarknetStep = 32;
  return side % kDarknetStep == 0 ? std::lcm(stride, kDarknetStep) : stride;
}

}  // namespace

std::vector<Anchor> box_sizes(const Split& split, Size input, bool letterbox, bool tile) {
  std::vector<Anchor> sizes;
  for (const Example& example : split.examples) {
    const Size picture = example.size == Size{} ? input : example.size;
    // What is scaled to the input, from the smallest tiles to the whole picture.
    std::vector<Size> views;
    if (tile) {
      for (const std::vector<Tile>& grid : tile_pyramid(picture, input))
        views.push_back({grid[0].width, grid[0].height});
    }
    views.push_back(picture);
    for (const Truth& truth : example.truths) {
      const float width = std::min(truth.box.width, 1.F) * static_cast<float>(picture.width);
      const float height = std::min(truth.box.height, 1.F) * static_cast<float>(picture.height);
      const Size view = *std::find_if(views.begin(), views.end() - 1, [&](Size each) {
        return width <= static_cast<float>(each.width) && height <= static_cast<float>(each.height);
      });
      float across = static_cast<float>(input.width) / static_cast<float>(view.width);
      float down = static_cast<float>(input.height) / static_cast<float>(view.height);
      if (letterbox) across = down = std::min(across, down);
      sizes.push_back({width * across, height * down});
    }
  }
  return sizes;
}

Size choose_input_size(const Network& model, const Split& train, bool tile, Problems& problems) {
  constexpr double kSmallSide = 12;  // pixels
  constexpr double kMostGrowth = 2;
  constexpr double kMostAspect = 4;
  const Shape input = model.graph.shapes[Graph::kInput];
  const Size own{input.width, input.height};
  const auto depends_on_size = [](const Section& layer) {
    return layer.name() == "connected" || layer.name() == "local" || layer.name() == "crop";
  };
  if (tile || std::ranges::any_of(model.cfg.layers, depends_on_size)) return own;

  const Size stride = total_stride(model.graph);
  const Size step{size_step(own.width, stride.width), size_step(own.height, stride.height)};
  const double aspect = std::clamp(typical(train, aspect_of, aspect_of(own)), 1 / kMostAspect, kMostAspect);
  const Size usual = nearest_size(area_of(own), aspect, step);

  std::vector<Anchor> boxes = box_sizes(train, usual, model.letterbox, false);
  const auto quartile = boxes.begin() + std::ssize(boxes) / 4;
  std::ranges::nth_element(boxes, quartile, {}, [](const Anchor& box) { return box.width * box.height; });
  const double small_side = std::sqrt(quartile->width * quartile->height);
  // Enlarging a picture adds no detail.
  const double available = std::sqrt(typical(train, area_of, area_of(usual)) / area_of(usual));
  const double growth = std::min({kSmallSide / small_side, kMostGrowth, available});
  const Size size = growth > 1 ? nearest_size(area_of(usual) * growth * growth, aspect, step) : usual;
  if (size != usual) {
    problems.note("the input is {}x{}, because at {}x{} a quarter of the boxes would be under {:.0f} pixels across",
                  size.width, size.height, usual.width, usual.height, std::ceil(small_side));
  } else if (size != own) {
    problems.note("the input is {}x{} in place of {}x{}, for the pictures' proportions", size.width, size.height,
                  own.width, own.height);
  }
  return size;
}

}  // namespace nightglass
