// The detection sections, and the tree of classes that one of them may have.

#include <algorithm>
#include <array>
#include <numeric>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/network_builder.h"
#include "formats/paths.h"
#include "formats/text.h"
#include "ops/head.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using HeadKind = ops::Head::Kind;

/// A width and a height for each anchor in use.
std::vector<float> anchor_table(Section& section) {
  const int total = section.integer("num", 1, limits::kAnchorsOfLayer);
  std::vector<int> mask = section.integers("mask");
  if (mask.empty()) {
    mask.resize(total);
    std::iota(mask.begin(), mask.end(), 0);
  }
  const auto [least, most] = std::ranges::minmax(mask);
  if (least < 0 || most >= total) {
    section.reject("mask", fmt::format("mask has anchor {}, and {} allows 0 to {}", least < 0 ? least : most,
                                       section.cite("num"), total - 1));
  }
  std::vector<float> sizes = section.reals("anchors");
  if (std::ssize(sizes) < 2 * total) {
    section.warn(section.line_of("anchors"),
                 fmt::format("anchors has {} numbers, and {} needs {}. The missing ones are 0.5, as in Darknet",
                             sizes.size(), section.cite("num"), 2 * total));
    sizes.resize(2 * total, 0.5F);
  } else if (std::ssize(sizes) >= 2 * total + 2) {
    section.warn(section.line_of("anchors"), fmt::format("anchors has {} numbers, and {} takes only the first {}",
                                                         sizes.size(), section.cite("num"), 2 * total));
  }
  std::vector<float> table;
  for (const int anchor : mask) table.insert(table.end(), {sizes[2 * anchor], sizes[2 * anchor + 1]});
  return table;
}

float nms_distance_power(Section& section) {
  constexpr float kGreedyPower = 0.6F;
  const std::string_view kind = section.text("nms_kind");
  if (kind == "greedynms") return kGreedyPower;
  if (kind == "diounms") return section.real("beta_nms");
  constexpr std::array kKinds{"default"sv, "cornersnms"sv, "greedynms"sv, "diounms"sv};
  if (section.has("nms_kind") && std::ranges::count(kKinds, kind) == 0) {
    section.warn(section.line_of("nms_kind"), fmt::format("unknown nms_kind {}. Did you mean {}? Plain IoU is in use",
                                                          excerpt(kind), nearest_word(kind, kKinds).word));
  }
  return 0;
}

/// Keys that a kind of head does not have read as 0.
ops::Head head_settings(Section& section) {
  constexpr std::array kSections{"yolo"sv, "Gaussian_yolo"sv, "region"sv, "detection"sv};
  ops::Head head{static_cast<HeadKind>(std::ranges::find(kSections, section.name()) - kSections.begin())};
  head.classes = section.integer("classes", 1, limits::kClasses);
  head.new_coords = section.flag("new_coords");
  head.softmax = section.flag("softmax");
  head.tree = section.has("tree");
  head.drop_weak_objects = section.integer("classfix") == -1;
  if (section.has("scale_x_y")) head.scale_xy = section.real("scale_x_y");
  if (section.has("coords")) section.integer("coords", 4, 4);
  if (section.has("yolo_point")) {
    constexpr std::array kPoints{"center"sv, "left_top"sv, "right_bottom"sv};
    head.point = static_cast<ops::Head::Point>(section.choice("yolo_point", kPoints));
  }
  if (head.kind == HeadKind::detection) {
    head.side = section.integer("side", 1, 1 << 10);
    head.anchors = section.integer("num", 1, limits::kAnchorsOfLayer);
    head.squared_size = section.flag("sqrt");
  }
  return head;
}

/// The commonest mistake in a cfg: `classes` was changed, and the size of the layer before it was not.
void check_feeding_layer(LayerBuilder& layer, const ops::Head& head) {
  const bool flat = head.kind == HeadKind::detection;
  const std::int64_t found = flat ? elements(layer.shape()) : layer.shape().channels;
  const std::int64_t anchors = head.anchors;
  const std::int64_t needed =
      flat ? (head.classes + 5 * anchors) * head.side * head.side : anchors * ops::slot_fields(head);
  const std::string_view key = flat ? "output" : "filters";
  if (found == needed) return;

  const std::string sum =
      flat ? fmt::format("{0} x {0} cells x ({1} classes + 5 x {2} boxes)", head.side, head.classes, anchors)
           : fmt::format("({} classes + {}) x {} anchors", head.classes, ops::box_fields(head) + 1, anchors);
  for (int earlier = layer.number() - 1; earlier >= 0; --earlier) {
    Section& feeder = layer.network().cfg.layers[earlier];
    if (feeder.name() == "route") break;
    if (feeder.name() != (flat ? "connected" : "convolutional")) continue;
    if (feeder.integer(key) != found) break;
    feeder.reject(key, fmt::format("{} does not fit {}, which needs {}={}: {}. Change one of them", feeder.cite(key),
                                   layer.section().cite("classes"), key, needed, sum));
  }
  fail<ShapeError>("it gets {} {}, and {} needs {}: {}", found, flat ? "values" : "channels",
                   layer.section().cite("classes"), needed, sum);
}

fs::path find_tree(const Section& section) {
  const std::string& written = section.find("tree")->written;
  const fs::path folder = fs::path(section.file()).parent_path();
  std::vector<fs::path> places = places_for(written, std::array{folder});
  places.push_back(folder / plain_path(written).filename());
  if (fs::path found = first_existing(places); is_there(found)) return found;
  std::error_code ignored;
  section.reject("tree", fmt::format("there is no tree file {}, nor {}", fs::absolute(places[0], ignored).string(),
                                     (folder / plain_path(written)).string()));
}

}  // namespace

void build_head(LayerBuilder& layer) {
  Network& network = layer.network();
  Section& section = layer.section();
  ops::Head head = head_settings(section);
  const Shape input = layer.shape(Graph::kInput);
  head.network = {input.width, input.height};
  if (!network.graph.outputs.empty() && head.classes != network.classes) {
    const auto first =
        std::ranges::find_if(network.cfg.layers, [](const Section& s) { return !s.text("classes").empty(); });
    section.reject("classes", fmt::format("{} differs from {}; all detection layers must have the same classes",
                                          section.cite("classes"), first->cite("classes")));
  }

  // YOLOv1 has boxes but no anchors. Its table has the usual length all the same.
  std::vector<float> table =
      head.kind == HeadKind::detection ? std::vector<float>(2 * head.anchors) : anchor_table(section);
  head.anchors = static_cast<int>(table.size() / 2);
  check_feeding_layer(layer, head);
  if (head.tree) {
    const std::vector<float> tree = read_class_tree(layer, head.classes);
    table.insert(table.end(), tree.begin(), tree.end());
  }
  layer.apply(head, {network.graph.add_parameter(constant_parameter(std::move(table)))});
  network.graph.outputs.push_back(layer.tensor());
  network.classes = head.classes;
  network.nms_distance_power = nms_distance_power(section);
  layer.finish(fmt::format("{} classes, {} {}", head.classes, head.anchors,
                           head.kind == HeadKind::detection ? "boxes" : "anchors"));
}

std::vector<float> read_class_tree(LayerBuilder& layer, std::size_t nodes) {
  const Section& section = layer.section();
  layer.network().tree_file = find_tree(section);
  const InputFile file = InputFile::open(layer.network().tree_file);
  std::vector<int> parents;
  for_each_line(file, "a tree of classes", [&](const TextLine& line) {
    const std::string_view text = line.text;
    if (text.empty()) return;
    const std::size_t blank = text.find_last_of(" \t");
    const int parent = parse_number<int>(text.substr(blank + 1)).value_or(-2);
    if (blank == text.npos || parent < -1 || parent >= std::ssize(parents)) {
      fail<InputError>("{}:{}: found {}; expected a name and a parent from -1 to {}", file.name(), line.number,
                       excerpt(text), std::ssize(parents) - 1);
    }
    parents.push_back(parent);
  });
  if (parents.size() != nodes) {
    section.reject("tree",
                   fmt::format("{} has {} nodes, and this layer has {} classes", file.name(), parents.size(), nodes));
  }

  std::vector<float> table;
  for (auto first = parents.begin(); first != parents.end();) {
    const auto last = std::find_if(first, parents.end(), [&](int parent) { return parent != *first; });
    const std::array row{static_cast<float>(*first), static_cast<float>(first - parents.begin()),
                         static_cast<float>(last - first)};
    for (; first != last; ++first) table.insert(table.end(), row.begin(), row.end());
  }
  return table;
}

}  // namespace nightglass
