#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/names.h"
#include "formats/network.h"

namespace nightglass {

struct ModelFile {
  InputFile file;
  std::filesystem::path path;  ///< Empty if it is embedded.
};

struct ModelFiles {
  std::string name;
  ModelFile cfg;
  std::optional<ModelFile> weights{};
  std::optional<ModelFile> names{};
  /// Files that merely lie beside the cfg, and may belong to another model.
  std::vector<std::filesystem::path> guessed_names{};
  /// Without weights: the message for callers that need them, with the places tried or the files to choose from.
  std::string missing_weights{};
  std::vector<std::string> warnings{};
  std::optional<ModelFile> calibration{};  ///< `find_model` leaves it to formats/calibration.h.
};

/// The name that a cfg's training run and its weights carry: the whole stem, so that net-1.1 and net-1.2 differ.
inline std::string run_name(const std::filesystem::path& cfg) {
  return cfg.stem().string();
}

/// What Darknet and release 0.1 call the same run: the part before the first dot, which several cfgs may share.
inline std::string darknet_run_name(const std::filesystem::path& cfg) {
  const std::string name = cfg.filename().string();
  return name.substr(0, name.find('.'));
}

/// The run name of a folder that `prepare` or training on a dataset has made, and how its cfg begins.
inline constexpr std::string_view kPreparedName = "model";
inline constexpr std::string_view kPreparedMark = "# Prepared by nightglass";
bool is_prepared(const InputFile& cfg);

/// Whether `model` means something that is on this machine already, which then goes before a published model's name.
bool is_local_model(const std::filesystem::path& model);

/// `model` is a cfg file, a folder that holds one model, or the name of an embedded one. `weights` and `names` are
/// looked for beside the cfg if they are empty. Throws InputError.
ModelFiles find_model(const std::filesystem::path& model, const std::filesystem::path& weights,
                      const std::filesystem::path& names);

/// `attach_weights`, or the InputError that there are none, if the network needs any.
void attach_model_weights(Network& network, const ModelFiles& files);

struct ClassNames {
  std::vector<std::string> names{};
  std::filesystem::path path{};  ///< Empty if they come from no file on disk.
};

/// A name for each class: from the file, or its number without one. Throws InputError; may add to the warnings.
ClassNames class_names(const ModelFiles& files, Network& network);

}  // namespace nightglass
