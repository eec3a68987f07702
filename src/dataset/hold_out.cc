#include "dataset/hold_out.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/checksum.h"
#include "base/options.h"
#include "dataset/dataset.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

constexpr std::size_t kOneIn = 5;

/// Pictures that stay on one side.
struct Family {
  std::uint64_t lot = ~std::uint64_t{0};
  std::vector<std::size_t> members{};
  std::vector<int> classes{};
  Part earlier = kNoPart;  ///< kTrain if any member has been trained on.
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
std::vector<Family> families_of(std::span<const Picture> pictures, bool detector, std::span<const Part> earlier) {
  std::vector<Family> families(pictures.size());
  for (std::size_t i = 0; const std::size_t place : family_of_each(pictures)) {
    Family& family = families[place];
    const Example& example = *pictures[i].example;
    if (!earlier.empty()) family.earlier = std::min(family.earlier, earlier[i]);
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
    for (std::size_t i = 0; i < families_.size(); ++i) {
      if (families_[i].earlier == kValid && may_go(i)) take(i);
    }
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
    const Family& family = families_[i];
    return !family.held_out && family.earlier != kTrain && size(i) < left_ &&
           std::ranges::all_of(family.classes, has_another);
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

std::vector<bool> held_out_members(std::span<const Family> families, std::size_t pictures) {
  std::vector<bool> held_out(pictures);
  for (const Family& family : families) {
    for (const std::size_t member : family.members) held_out[member] = family.held_out;
  }
  return held_out;
}

struct Decoded {
  std::vector<Fingerprint> fingerprints;  ///< A picture that cannot be read is a copy of no other.
  std::vector<std::string> failures;      ///< Empty for one that can be read.

  Decoded(const Split& split, const DatasetOptions& options)
      : fingerprints(split.examples.size()), failures(split.examples.size()) {
    for_each_index(failures.size(), thread_count(options.threads), options.progress, [&](std::size_t i) {
      try {
        fingerprints[i] = Fingerprint::of(split.image(i));
      } catch (const InputError& error) {
        fingerprints[i].pixels = i;
        failures[i] = error.what();
      }
    });
  }
};

/// Background alone gives no score.
bool has_labels_among(const Split& split, const std::vector<bool>& chosen, bool detector) {
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i] && (!detector || !split.examples[i].truths.empty())) return true;
  }
  return false;
}

}  // namespace

std::vector<bool> choose_held_out(std::span<const Picture> pictures, bool detector, std::span<const Part> earlier) {
  std::vector<Family> families = families_of(pictures, detector, earlier);
  Chooser(families, pictures.size()).choose();
  return held_out_members(families, pictures.size());
}

std::optional<Split> take_untrained(Split& split, bool detector, const SplitRecord& record,
                                    const DatasetOptions& options, Problems& problems) {
  const std::vector<Part> earlier = record.parts_of(split, options.threads);
  if (std::ranges::count(earlier, kTrain) == 0) return std::nullopt;
  const Decoded decoded(split, options);
  std::vector<Family> families = families_of(pictures_of(split, decoded.fingerprints), detector, earlier);
  for (Family& family : families)
    family.held_out = family.earlier != kTrain && decoded.failures[family.members[0]].empty();
  const std::vector<bool> chosen = held_out_members(families, earlier.size());
  if (!has_labels_among(split, chosen, detector)) return std::nullopt;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (!decoded.failures[i].empty()) report_unreadable(split.list, split.examples[i], decoded.failures[i], problems);
  }
  return take_chosen(split, chosen);
}

Split take_chosen(Split& split, const std::vector<bool>& chosen) {
  Split taken{split.list, split.read};
  std::vector<Example> all = std::exchange(split.examples, {});
  for (std::size_t i = 0; i < all.size(); ++i) (chosen[i] ? taken : split).examples.push_back(std::move(all[i]));
  taken.listed = taken.examples.size();
  split.listed -= taken.listed;
  return taken;
}

std::optional<Dataset> hold_out_as_recorded(const Dataset& dataset, const SplitRecord& record,
                                            const DatasetOptions& options) {
  if (!dataset.held_out) return std::nullopt;
  std::vector<Part> earlier = record.parts_of(dataset.train, options.threads);
  const std::vector<Part> of_valid = record.parts_of(dataset.valid, options.threads);
  if (std::ranges::count(earlier, kValid) == 0 && std::ranges::count(of_valid, kTrain) == 0) return std::nullopt;

  Dataset result = dataset;
  Split& all = result.train;
  all.listed += result.valid.listed;
  std::ranges::move(result.valid.examples, std::back_inserter(all.examples));
  earlier.insert(earlier.end(), of_valid.begin(), of_valid.end());
  sort_by_name(all, earlier);
  const Decoded decoded(all, options);
  const std::vector<bool> chosen = choose_held_out(pictures_of(all, decoded.fingerprints), dataset.detector, earlier);
  if (!has_labels_among(all, chosen, dataset.detector)) return std::nullopt;
  result.valid = take_chosen(all, chosen);
  const std::string note = fmt::format(
      "{}: differs from what the model was trained with. Its images keep the sides that they had then, so {} of the {} "
      "are held out in place of the usual ones",
      dataset.path.string(), result.valid.examples.size(), earlier.size());
  result.problems.push_back({Severity::note, "", 1, {note}});
  return result;
}

}  // namespace nightglass
