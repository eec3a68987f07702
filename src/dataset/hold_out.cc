// The validation images of a dataset that has none.

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/checksum.h"
#include "dataset/copies.h"

namespace nightglass {
namespace {

constexpr std::size_t kOneIn = 5;

/// Pictures that stay on one side.
struct Family {
  std::uint64_t lot = ~std::uint64_t{0};
  std::vector<std::size_t> members{};
  std::vector<int> classes{};
  bool held_out = false;
};

/// A number that orders the pictures as a lottery would, but the same on every system. FNV alone would keep names that
/// differ in their last digit close together.
std::uint64_t lot_of(const std::string& name) {
  std::uint64_t hash = checksum(std::as_bytes(std::span(name)));
  for (int round = 0; round < 2; ++round) hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15;
  return hash;
}

/// Also joins the altered copies that Roboflow makes, which it calls SOURCE.rf.HASH.
std::vector<std::size_t> family_of_each(std::span<const Picture> pictures) {
  std::vector<std::size_t> parent = group_copies(pictures);
  const auto root = [&](std::size_t i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  std::unordered_map<std::string, std::size_t> by_source;
  for (std::size_t i = 0; i < pictures.size(); ++i) {
    const std::string name = pictures[i].example->image.filename().string();
    const std::size_t end = name.rfind(".rf.");
    if (end == name.npos) continue;
    const std::size_t first = root(by_source.try_emplace(name.substr(0, end), i).first->second);
    parent[root(i)] = first;
  }
  for (std::size_t i = 0; i < parent.size(); ++i) parent[i] = root(i);
  return parent;
}

/// Sorted by their lots.
std::vector<Family> families_of(std::span<const Picture> pictures, bool detector) {
  std::vector<Family> families(pictures.size());
  for (std::size_t i = 0; const std::size_t place : family_of_each(pictures)) {
    Family& family = families[place];
    const Example& example = *pictures[i].example;
    family.members.push_back(i++);
    family.lot = std::min(family.lot, lot_of(example.image.stem().string()));
    if (!detector) family.classes.push_back(example.class_id);
    for (const Truth& truth : example.truths) family.classes.push_back(truth.class_id);
  }
  std::erase_if(families, [](const Family& family) { return family.members.empty(); });
  for (Family& family : families) {
    std::ranges::sort(family.classes);
    family.classes.erase(std::ranges::unique(family.classes).begin(), family.classes.end());
  }
  std::ranges::sort(families, {}, [](const Family& family) { return std::pair(family.lot, family.members[0]); });
  return families;
}

/// Moves families from training to validation.
class Chooser {
 public:
  Chooser(std::vector<Family>& families, std::size_t pictures)
      : families_(families), wanted_(std::max<std::size_t>(1, (pictures + kOneIn / 2) / kOneIn)), left_(pictures) {
    for (std::size_t i = 0; i < families.size(); ++i) {
      for (const int id : families[i].classes) classes_[id].families.push_back(i);
    }
  }

  void choose() {
    // Rare classes have the least choice. Their numbers must not matter, since those differ between formats.
    std::vector<const Class*> by_rarity;
    by_rarity.reserve(classes_.size());
    for (const auto& [id, one] : classes_) by_rarity.push_back(&one);
    std::ranges::sort(by_rarity, [](const Class* a, const Class* b) {
      return a->families.size() != b->families.size() ? a->families.size() < b->families.size()
                                                      : a->families < b->families;
    });
    for (const Class* one : by_rarity) {
      if (one->held_out == 0) take_one(one->families);
    }
    for (const Class* one : by_rarity) {
      for (const std::size_t i : one->families) {
        if (one->held_out < one->families.size() / kOneIn && fits(i) && may_go(i)) take(i);
      }
    }
    std::vector<std::size_t> all(families_.size());
    std::iota(all.begin(), all.end(), 0);
    for (const std::size_t i : all) {
      if (fits(i) && may_go(i)) take(i);
    }
    if (taken_ == 0) take_one(all);
  }

 private:
  struct Class {
    std::vector<std::size_t> families;
    std::size_t held_out = 0;
  };

  std::size_t size(std::size_t i) const { return families_[i].members.size(); }
  bool fits(std::size_t i) const { return taken_ + size(i) <= wanted_; }

  /// Training keeps an example of every class.
  bool may_go(std::size_t i) const {
    const auto has_another = [&](int id) { return classes_.at(id).held_out + 1 < classes_.at(id).families.size(); };
    return !families_[i].held_out && size(i) < left_ && std::ranges::all_of(families_[i].classes, has_another);
  }

  void take(std::size_t i) {
    families_[i].held_out = true;
    taken_ += size(i);
    left_ -= size(i);
    for (const int id : families_[i].classes) ++classes_.at(id).held_out;
  }

  /// The first that fits, or else the smallest.
  void take_one(std::span<const std::size_t> candidates) {
    std::optional<std::size_t> best;
    for (const std::size_t i : candidates) {
      if (!may_go(i)) continue;
      if (fits(i)) return take(i);
      if (!best || size(i) < size(*best)) best = i;
    }
    if (best) take(*best);
  }

  std::vector<Family>& families_;
  std::map<int, Class> classes_;
  std::size_t wanted_;
  std::size_t left_;
  std::size_t taken_ = 0;
};

}  // namespace

std::vector<bool> choose_held_out(std::span<const Picture> pictures, bool detector) {
  std::vector<Family> families = families_of(pictures, detector);
  Chooser(families, pictures.size()).choose();
  std::vector<bool> held_out(pictures.size());
  for (const Family& family : families) {
    for (const std::size_t member : family.members) held_out[member] = family.held_out;
  }
  return held_out;
}

}  // namespace nightglass
