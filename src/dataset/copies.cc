#include "dataset/copies.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "media/raster.h"
#include "ops/box.h"

namespace nightglass {
namespace {

constexpr int kGrid = Fingerprint::kSide;
constexpr int kQuarterValues = kGrid * kGrid * 3 / 4;
/// In levels of 255: what JPEG and resizing may do to one cell, and to the mean of a quarter of them.
constexpr int kCellTolerance = 6;
constexpr int kQuarterTolerance = 2 * kQuarterValues;

using Quarters = std::array<int, 4>;

/// The sums of four stripes.
Quarters quarters_of(const Fingerprint& print) {
  Quarters sums{};
  for (std::size_t i = 0; i < print.colours.size(); ++i) sums[i / kQuarterValues] += print.colours[i];
  return sums;
}

/// Noise and empty pictures are all alike from afar.
bool has_features(const Fingerprint& print) {
  for (std::size_t i = 3; i < print.colours.size(); ++i) {
    if (std::abs(print.colours[i] - print.colours[i % 3]) > 3 * kCellTolerance) return true;
  }
  return false;
}

/// That of the cell that differs most. None if they do not look alike.
std::optional<int> difference_of(const Fingerprint& a, const Fingerprint& b) {
  int total = 0;
  int most = 0;
  for (std::size_t i = 0; i < a.colours.size(); ++i) {
    const int difference = std::abs(a.colours[i] - b.colours[i]);
    if (difference > kCellTolerance) return std::nullopt;
    total += difference;
    most = std::max(most, difference);
  }
  return total <= 4 * kQuarterTolerance ? std::optional(most) : std::nullopt;
}

bool has_largest_box_of(const Example& one, const Example& other, float iou) {
  const Truth largest = std::ranges::max(other.truths, {}, [](const Truth& t) { return t.box.width * t.box.height; });
  return std::ranges::any_of(one.truths, [&](const Truth& truth) {
    return truth.class_id == largest.class_id && ops::iou(ops::box_pair(largest.box, truth.box)) > iou;
  });
}

/// A fixed camera's frames differ only in small objects, which the grid misses and the labels do not.
bool are_copies(const Picture& first, const Picture& second) {
  const std::optional<int> difference = difference_of(*first.fingerprint, *second.fingerprint);
  if (!difference) return false;
  const Example& a = *first.example;
  const Example& b = *second.example;
  if (a.truths.empty() || b.truths.empty()) return a.truths.empty() && b.truths.empty();
  // A close copy may have been labelled anew. A rough one must have kept its labels.
  const bool is_close = *difference <= kCellTolerance / 3;
  if (!is_close && a.truths.size() != b.truths.size()) return false;
  const float iou = is_close ? 0.5F : 0.9F;
  return has_largest_box_of(a, b, iou) || has_largest_box_of(b, a, iou);
}

/// The first of each set of similar pictures, in bins by their brightness, so that a search takes constant time.
class Originals {
 public:
  explicit Originals(std::span<const Picture> pictures) : pictures_(pictures) {}

  /// The original that the picture is a copy of. That is the picture itself if there was none.
  std::size_t find_or_add(std::size_t index, const Quarters& sums) {
    constexpr std::ptrdiff_t kMostCompared = 64;
    std::vector<std::uint32_t> near;
    for (unsigned corner = 0; corner < 16; ++corner) {
      Quarters moved = sums;
      for (unsigned i = 0; i < 4; ++i) moved[i] += (corner >> i & 1) != 0 ? kQuarterTolerance : -kQuarterTolerance;
      if (std::ranges::count(near, bin_of(moved)) == 0) near.push_back(bin_of(moved));
    }
    const auto is_original = [&](std::size_t other) { return are_copies(pictures_[index], pictures_[other]); };
    for (const std::uint32_t key : near) {
      const auto bin = bins_.find(key);
      if (bin == bins_.end()) continue;
      const auto last = bin->second.rbegin() + std::min(kMostCompared, std::ssize(bin->second));
      if (const auto found = std::find_if(bin->second.rbegin(), last, is_original); found != last) return *found;
    }
    bins_[bin_of(sums)].push_back(index);
    return index;
  }

 private:
  static std::uint32_t bin_of(const Quarters& sums) {
    std::uint32_t key = 0;
    for (const int sum : sums) key = key << 8 | std::max(sum, 0) / (2 * kQuarterTolerance);
    return key;
  }

  std::span<const Picture> pictures_;
  std::unordered_map<std::uint32_t, std::vector<std::size_t>> bins_;
};

}  // namespace

Fingerprint Fingerprint::of(const ImageView& image) {
  const Strides strides = strides_of(image);
  if (image.sample != Sample::uint8 || image.channels != 3 || image.bgr || strides.pixel != 3 || strides.channel != 1)
    return of(to_rgb8(image).finish());

  const auto row = [&](int y) { return static_cast<const std::uint8_t*>(image.data) + y * strides.row; };
  Fingerprint print{static_cast<std::size_t>(image.width)};
  for (int y = 0; y < image.height; ++y) {
    const std::string_view bytes(reinterpret_cast<const char*>(row(y)), std::size_t{3} * image.width);
    print.pixels = print.pixels * 0x9E3779B1 + std::hash<std::string_view>()(bytes);
  }
  // Evenly spaced points, and several in a small picture's pixel, so that a cell covers the same part at any size.
  const auto points_along = [](std::int64_t side) {
    std::vector<int> points(kGrid * std::min<std::int64_t>(48, 4 + side / 4));
    for (std::int64_t i = 0; i < std::ssize(points); ++i)
      points[i] = static_cast<int>((2 * i + 1) * side / (2 * std::ssize(points)));
    return points;
  };
  const std::vector<int> xs = points_along(image.width);
  const std::vector<int> ys = points_along(image.height);
  const std::size_t across = xs.size() / kGrid;
  const std::size_t down = ys.size() / kGrid;
  const auto count = static_cast<int>(across * down);
  for (int cell = 0; cell < kGrid * kGrid; ++cell) {
    int red = 0;
    int green = 0;
    int blue = 0;
    for (const int y : std::span(ys).subspan(cell / kGrid * down, down)) {
      const std::uint8_t* pixels = row(y);
      for (const std::ptrdiff_t x : std::span(xs).subspan(cell % kGrid * across, across)) {
        red += pixels[3 * x];
        green += pixels[3 * x + 1];
        blue += pixels[3 * x + 2];
      }
    }
    for (int at = 3 * cell; const int sum : {red, green, blue})
      print.colours[at++] = static_cast<std::uint8_t>((sum + count / 2) / count);
  }
  return print;
}

std::vector<Picture> pictures_of(const Split& split, std::span<const Fingerprint> fingerprints) {
  std::vector<Picture> pictures;
  pictures.reserve(split.examples.size());
  for (std::size_t i = 0; i < split.examples.size(); ++i) pictures.push_back({&split.examples[i], &fingerprints[i]});
  return pictures;
}

std::vector<std::size_t> group_copies(std::span<const Picture> pictures) {
  // By rising brightness, so that the latest of a full bin are the likeliest.
  std::vector<std::tuple<int, std::size_t, Quarters>> order;
  for (std::size_t i = 0; i < pictures.size(); ++i) {
    const Quarters sums = quarters_of(*pictures[i].fingerprint);
    order.emplace_back(std::reduce(sums.begin(), sums.end()), i, sums);
  }
  std::ranges::sort(order);

  std::vector<std::size_t> groups(pictures.size());
  std::unordered_map<std::size_t, std::size_t> by_pixels;
  Originals originals(pictures);
  for (const auto& [brightness, i, sums] : order) {
    const auto [same, is_new] = by_pixels.try_emplace(pictures[i].fingerprint->pixels, i);
    if (is_new && has_features(*pictures[i].fingerprint)) same->second = originals.find_or_add(i, sums);
    groups[i] = same->second;
  }
  return groups;
}

void check_overlap(std::span<const Picture> trained, std::span<const Picture> scored, std::string_view split,
                   Problems& problems) {
  if (trained.empty() || scored.empty()) return;
  std::vector<Picture> all(trained.begin(), trained.end());
  all.insert(all.end(), scored.begin(), scored.end());
  const std::vector<std::size_t> groups = group_copies(all);
  std::vector<const Picture*> trained_copy(all.size());
  for (std::size_t i = trained.size(); i-- > 0;) trained_copy[groups[i]] = &trained[i];
  const std::string kind =
      fmt::format("{} images that are also trained on, so that figures on them flatter the model", split);
  for (std::size_t i = trained.size(); i < all.size(); ++i) {
    const Picture* copy = trained_copy[groups[i]];
    if (copy == nullptr) continue;
    const std::string own = all[i].example->image.string();
    const std::string other = copy->example->image.string();
    const char* relation =
        copy->fingerprint->pixels == all[i].fingerprint->pixels ? "is a copy of" : "looks the same as";
    problems.add(Severity::warning, kind,
                 own == other ? own + ": is in both splits" : fmt::format("{}: {} {}", own, relation, other));
  }
}

}  // namespace nightglass
