#include "runtime/detect_options.h"

#include <algorithm>

#include "base/errors.h"
#include "detect/merge_tiles.h"
#include "detect/suppress.h"
#include "formats/text.h"
#include "media/raster.h"

namespace nightglass {
namespace {

/// By the exact name, or else by the number, or else by the name in any case.
std::vector<int> classes_called(const std::string& given, const std::vector<std::string>& names) {
  const std::string word(trim(given));
  std::vector<int> exact;
  std::vector<int> numbered;
  std::vector<int> similar;
  for (int id = 0; id < std::ssize(names); ++id) {
    if (names[id] == word) exact.push_back(id);
    if (std::to_string(id) == word) numbered.push_back(id);
    if (lower_case(names[id]) == lower_case(word)) similar.push_back(id);
  }
  return !exact.empty() ? exact : (!numbered.empty() ? numbered : similar);
}

[[noreturn]] void fail_unknown_class(const ModelInfo& model, const std::string& given) {
  constexpr std::size_t kMostListed = 10;
  const std::vector<std::string_view> names(model.names.begin(), model.names.end());
  const NearestWord nearest = nearest_word(given, names);
  fail<ArgumentError>("{} has no class {}; expected a number from 0 to {} or a name: {}{}{}", model.name,
                      excerpt(given), names.size() - 1,
                      join(std::span(names).first(std::min(names.size(), kMostListed)), ", "),
                      names.size() > kMostListed ? ", ..." : "",
                      nearest.close ? fmt::format(". The nearest is {}", excerpt(nearest.word)) : "");
}

}  // namespace

std::vector<ClassChoice> parse_classes(std::string_view list) {
  std::vector<ClassChoice> classes;
  for (const std::string_view word : split(list, ',')) classes.emplace_back(std::string(word));
  return classes;
}

std::vector<bool> chosen_classes(const ModelInfo& model, const std::vector<ClassChoice>& classes) {
  std::vector<bool> chosen(classes.empty() ? 0 : model.names.size());
  for (const ClassChoice& choice : classes) {
    if (const int* id = std::get_if<int>(&choice)) {
      if (*id < 0 || *id >= std::ssize(chosen)) fail_unknown_class(model, std::to_string(*id));
      chosen[*id] = true;
      continue;
    }
    const std::vector<int> ids = classes_called(std::get<std::string>(choice), model.names);
    if (ids.empty()) fail_unknown_class(model, std::get<std::string>(choice));
    for (const int id : ids) chosen[id] = true;
  }
  return chosen;
}

void suppress_across_classes(std::vector<Detection>& found, Size image, float nms, float distance_power) {
  if (nms == 0) return;
  std::vector<ops::Hit> hits;
  hits.reserve(found.size());
  for (const Detection& one : found) {
    hits.push_back({to_fractions(one.box, image), one.score, 0, static_cast<int>(hits.size())});
  }
  suppress_hits(hits, nms, distance_power);
  std::vector<Detection> kept;
  kept.reserve(hits.size());
  std::ranges::sort(hits, {}, &ops::Hit::slot);
  for (const ops::Hit& hit : hits) kept.push_back(std::move(found[hit.slot]));
  found = std::move(kept);
}

std::vector<Detection> detect_in_tiles(const Model& model, const ImageView& image, const DetectOptions& options) {
  constexpr std::size_t kTilesInCall = 64;
  constexpr std::size_t kMostOfTile = 1000;  // bounds the memory at a threshold near 0
  check_view_anywhere(image);
  const ModelInfo& info = model.info();
  const Size network{info.input.width, info.input.height};
  std::vector<TileResult> results;
  for (const std::vector<Tile>& grid : tile_pyramid({image.width, image.height}, network)) {
    for (const Tile& tile : grid) results.push_back({tile});
  }
  DetectOptions each = options;
  each.tile = false;
  if (results.size() == 1) return model.detect(image, each);

  each.threshold /= 2;  // weak sightings that agree can add up
  each.agnostic_nms = false;
  for (std::size_t first = 0; first < results.size(); first += kTilesInCall) {
    const auto part = std::span(results).subspan(first, std::min(kTilesInCall, results.size() - first));
    std::vector<ImageView> views;
    for (const auto& [tile, none] : part)
      views.push_back(view_of_part(image, tile.left, tile.top, {tile.width, tile.height}));
    for (std::size_t i = 0; const std::vector<Detection>& found : model.detect(views, each)) {
      part[i++].detections.assign(found.begin(),
                                  found.begin() + std::min<std::ptrdiff_t>(std::ssize(found), kMostOfTile));
    }
    each.timeout = {};  // the call has had its turn
  }

  std::vector<Detection> merged = merge_tiles(results, network, options.nms);
  std::erase_if(merged, [&](const Detection& one) { return one.score <= options.threshold; });
  std::ranges::stable_sort(merged, std::greater(), &Detection::score);
  for (Detection& one : merged) one.name = info.names[one.class_id];
  if (options.agnostic_nms) {
    suppress_across_classes(merged, {image.width, image.height}, options.nms, info.nms_distance_power);
  }
  return merged;
}

}  // namespace nightglass
