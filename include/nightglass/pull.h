#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "nightglass/export.h"

// Published models by name, such as "yolov4-tiny". They are downloaded once, into the user's cache.
// Any number of threads and processes may ask for one at the same time.
namespace nightglass {

struct PullProgress {
  std::string file{};
  std::uint64_t done = 0;  ///< Bytes, with those of an earlier try.
  std::optional<std::uint64_t> total{};
};

struct PullOptions {
  /// The address of a folder with the files, which is then the only place tried. NIGHTGLASS_MIRROR if empty.
  std::string mirror{};
  /// Called several times a second, on the caller's thread. An exception stops the download, and is passed on.
  std::function<void(const PullProgress&)> progress{};
};

/// Where a model's files are in the cache, or will be. A backbone has only weights.
struct KnownModel {
  std::string name{};
  std::filesystem::path cfg{};
  std::filesystem::path weights{};
  std::filesystem::path names{};
  std::optional<std::uint64_t> bytes{};  ///< Of all its files, if that is published.
  bool pulled = false;
};

/// Those of the file that NIGHTGLASS_MODELS names, if any, and then the published ones.
NIGHTGLASS_API std::vector<KnownModel> known_models();

/// Downloads what is missing or fails its checksum. A file appears whole or not at all, and a download that was cut
/// off goes on where it stopped. Throws InputError, or OutputError if the cache cannot be written.
NIGHTGLASS_API KnownModel pull(const std::string& name, const PullOptions& options = {});

enum class Needs {
  cfg,      ///< With the class names.
  model,    ///< Those, and the weights.
  weights,  ///< Alone.
};

/// `given` itself, unless it is a known name and no file of that name is here. Then what is needed is downloaded if the
/// cache lacks it, and the result is the path of the cfg, or for `Needs::weights` of those. `Model::load` calls this.
NIGHTGLASS_API std::filesystem::path locate(const std::filesystem::path& given, Needs needs,
                                            const PullOptions& options = {});

/// "libcurl 7.88.1". Throws Error, with the remedy, if it cannot be loaded.
NIGHTGLASS_API std::string download_library();

}  // namespace nightglass
