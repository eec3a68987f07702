// From a model's name to its files in the cache.

#include "nightglass/pull.h"

#include <algorithm>

#include "base/address.h"
#include "base/errors.h"
#include "download/cache.h"
#include "formats/model_files.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using download::Check;
using download::Entry;
using download::RemoteFile;

fs::path folder_of(const Entry& entry) {
  const std::optional<fs::path> cache = os::cache_folder();
  if (!cache) throw OutputError("there is no home folder to keep downloads in. Set NIGHTGLASS_CACHE to a folder");
  std::error_code ignored;
  return fs::absolute(*cache / "models" / entry.name, ignored);
}

/// Empty for a file that the model does not have.
fs::path path_of(const Entry& entry, const std::optional<RemoteFile>& file) {
  return file ? folder_of(entry) / file->name : fs::path();
}

KnownModel in_cache(const Entry& entry) {
  KnownModel model{entry.name, path_of(entry, entry.cfg), path_of(entry, entry.weights), path_of(entry, entry.names), 0,
                   true};
  for (const std::optional<RemoteFile>& file : {entry.cfg, entry.names, entry.weights}) {
    if (!file) continue;
    model.bytes = model.bytes && file->bytes ? std::optional(*model.bytes + *file->bytes) : std::nullopt;
    model.pulled = model.pulled && is_cached(path_of(entry, file), *file, Check::receipt);
  }
  return model;
}

void fetch_parts(const Entry& entry, Needs needs, Check check, const PullOptions& options) {
  const auto fetch_one = [&](const std::optional<RemoteFile>& file) {
    if (file) fetch(*file, path_of(entry, file), check, options);
  };
  if (needs != Needs::weights) {
    fetch_one(entry.cfg);
    fetch_one(entry.names);
  }
  if (needs != Needs::cfg) fetch_one(entry.weights);
  move_unlisted_aside(entry, folder_of(entry));
}

[[noreturn]] void fail_unknown(const std::string& name, const std::vector<Entry>& catalogue) {
  std::vector<std::string_view> names(catalogue.size());
  std::ranges::transform(catalogue, names.begin(), [](const Entry& entry) { return std::string_view(entry.name); });
  const NearestWord nearest = nearest_word(name, names);
  fail<InputError>("{} is not a known model{}. `nightglass pull --list` shows them all",
                   excerpt(without_passwords(name)),
                   nearest.close ? fmt::format("; the nearest is {}", nearest.word) : "");
}

}  // namespace

std::vector<KnownModel> known_models() {
  return at_boundary([] {
    const std::vector<Entry> catalogue = download::read_catalogue();
    std::vector<KnownModel> models(catalogue.size());
    std::ranges::transform(catalogue, models.begin(), in_cache);
    return models;
  });
}

KnownModel pull(const std::string& name, const PullOptions& options) {
  return at_boundary([&] {
    const std::vector<Entry> catalogue = download::read_catalogue();
    const auto entry = std::ranges::find(catalogue, name, &Entry::name);
    if (entry == catalogue.end()) fail_unknown(name, catalogue);
    fetch_parts(*entry, Needs::model, Check::checksum, options);
    return in_cache(*entry);
  });
}

fs::path locate(const fs::path& given, Needs needs, const PullOptions& options) {
  return at_boundary([&] {
    std::error_code ignored;
    if (given.empty() || given.has_parent_path()) return given;
    if (needs == Needs::weights ? fs::is_regular_file(given, ignored) : is_local_model(given)) return given;
    const std::vector<Entry> catalogue = download::read_catalogue();
    const auto entry = std::ranges::find(catalogue, given.string(), &Entry::name);
    if (entry == catalogue.end()) return given;
    const std::optional<RemoteFile>& wanted = needs == Needs::weights ? entry->weights : entry->cfg;
    if (!wanted) {
      fail<InputError>(
          "{}: has {}", entry->name,
          needs == Needs::weights ? "no weights" : "no cfg. It is for training to start from, as --weights");
    }
    fetch_parts(*entry, needs, Check::receipt, options);
    return path_of(*entry, wanted);
  });
}

}  // namespace nightglass
