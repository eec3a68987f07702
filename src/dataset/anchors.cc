#include "dataset/dataset.h"

#include <algorithm>
#include <random>
#include <span>

#include "base/options.h"
#include "ops/box.h"

namespace nightglass {
namespace {

/// Of two boxes with the same centre.
float concentric_iou(const Anchor& a, const Anchor& b) {
  return ops::iou(ops::box_pair({0, 0, a.width, a.height}, {0, 0, b.width, b.height}));
}

std::size_t nearest(const Anchor& box, std::span<const Anchor> centres) {
  const auto best = std::ranges::max_element(centres, {}, [&](const Anchor& c) { return concentric_iou(box, c); });
  return best - centres.begin();
}

/// Up to `count` boxes of different sizes. The standard fixes this generator's numbers, but not those of its shuffle.
std::vector<Anchor> draw_centres(std::vector<Anchor> boxes, std::size_t count, std::uint32_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Anchor> centres;
  for (; centres.size() < count && !boxes.empty(); boxes.pop_back()) {
    std::swap(boxes[random() % boxes.size()], boxes.back());
    if (std::ranges::count(centres, boxes.back()) == 0) centres.push_back(boxes.back());
  }
  return centres;
}

void run_k_means(std::span<const Anchor> boxes, std::span<Anchor> centres) {
  constexpr int kMostRounds = 1000;
  struct Sum {
    double width = 0;
    double height = 0;
    double members = 0;
  };
  std::vector<std::size_t> cluster(boxes.size(), centres.size());
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    std::vector<Sum> sums(centres.size());
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      const std::size_t k = nearest(boxes[i], centres);
      changed = std::exchange(cluster[i], k) != k || changed;
      sums[k] = {sums[k].width + boxes[i].width, sums[k].height + boxes[i].height, sums[k].members + 1};
    }
    for (std::size_t k = 0; k < centres.size(); ++k) {
      const auto [width, height, members] = sums[k];
      if (members > 0) centres[k] = {static_cast<float>(width / members), static_cast<float>(height / members)};
    }
  }
}

std::string cfg_line(std::span<const Anchor> anchors, Size network) {
  // Such a size is a [region] head's grid, whose anchors are fractions of a few cells.
  const int decimals = network.width <= 32 ? 4 : 0;
  const float least = decimals > 0 ? 1e-4F : 1;
  std::string line = "anchors=";
  for (const Anchor& anchor : anchors) {
    line += fmt::format("{}{:.{}f},{:.{}f}", &anchor == anchors.data() ? "" : ", ", std::max(anchor.width, least),
                        decimals, std::max(anchor.height, least), decimals);
  }
  return line;
}

void check_anchor_options(const AnchorOptions& options) {
  constexpr int kMostAnchors = 1000;
  require_range("count", options.count, 1, kMostAnchors);
  require_range("threads", options.threads, 0, limits::kThreads);
  check_size(options.size);
}

Anchors anchors_of(const Split& train, const Task& task, std::vector<Problem> problems, const AnchorOptions& options) {
  Anchors anchors = cluster_boxes(train, options.count, options.size, options.seed);
  anchors.problems = std::move(problems);
  for (const ListSummary::Class& one : summarize(train, task).classes) anchors.boxes_by_class.push_back(one.boxes);
  return anchors;
}

}  // namespace

Anchors cluster_boxes(const Split& dataset, int count, Size network, std::uint32_t seed) {
  std::vector<Anchor> boxes;
  for (const Example& example : dataset.examples) {
    for (const auto& [class_id, box] : example.truths) {
      boxes.push_back({box.width * static_cast<float>(network.width), box.height * static_cast<float>(network.height)});
    }
  }
  Anchors result{.anchors = draw_centres(boxes, count, seed)};
  std::vector<Anchor>& centres = result.anchors;
  if (std::ssize(centres) < count) {
    fail<InputError>("{}: has boxes of only {} different sizes; expected at least {} for that many anchors",
                     dataset.list.string(), centres.size(), count);
  }
  run_k_means(boxes, centres);
  std::ranges::sort(centres, {}, [](const Anchor& a) { return std::pair(a.width * a.height, a.width); });
  for (const Anchor& box : boxes) result.average_iou += concentric_iou(box, centres[nearest(box, centres)]);
  result.average_iou /= static_cast<double>(boxes.size());
  result.cfg_line = cfg_line(centres, network);
  return result;
}

Anchors find_anchors(const Dataset& dataset, const AnchorOptions& options) {
  return at_boundary([&] {
    check_anchor_options(options);
    if (dataset.train.examples.empty())
      fail<InputError>("{}: has no training images to fit anchors to", dataset.path.string());
    return anchors_of(dataset.train, task_of(dataset), dataset.problems, options);
  });
}

Anchors find_anchors(const std::filesystem::path& data, const AnchorOptions& options) {
  return at_boundary([&] {
    check_anchor_options(options);
    if (!is_data_file(data))
      return find_anchors(Dataset::read(data, {.threads = options.threads, .progress = options.progress}), options);
    Problems problems;
    const DataFile file = DataFile::read(data, problems);
    const Task task = read_task(file, {}, {}, problems);
    Split train;
    problems.attempt([&] {
      const ListOptions list{.threads = options.threads, .progress = options.progress};
      train = read_list(file, file.file("train"), task, list, problems);
    });
    problems.require_no_errors(fmt::format("{}: gives no anchors", data.string()));
    return anchors_of(train, task, problems.sorted(), options);
  });
}

}  // namespace nightglass
