#include "formats/model_files.h"

#include <algorithm>
#include <ranges>

#include "base/address.h"
#include "base/errors.h"
#include "base/wrong_file_type.h"
#include "formats/file_kind.h"
#include "formats/text.h"
#include "formats/weights.h"

namespace nightglass {

namespace embedded {
std::span<const std::byte> demo_cfg();
std::span<const std::byte> demo_weights();
std::span<const std::byte> demo_names();
}  // namespace embedded

namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) && !fs::is_directory(path, ignored);
}

/// The visible files of a folder, sorted: those with this extension in any case, or all.
Paths files_in(const fs::path& folder, std::string_view extension = {}) {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator it(folder.empty() ? "." : folder, error), end; !error && it != end; it.increment(error)) {
    const fs::path name = it->path().filename();
    const bool wanted = extension.empty() || lower_case(name.extension().string()) == extension;
    if (wanted && !name.string().starts_with('.') && is_file(it->path())) found.push_back(folder / name);
  }
  std::ranges::sort(found);
  return found;
}

std::string list(const Paths& paths) {
  std::vector<std::string> names;
  for (const fs::path& path : paths | std::views::take(8)) names.push_back(path.string());
  if (paths.size() > names.size()) names.push_back(fmt::format("and {} more", paths.size() - names.size()));
  return join(names, ", ");
}

/// Beside the cfg, with its stem and this extension in any case.
std::optional<fs::path> sibling_file(const fs::path& cfg, std::string_view extension) {
  if (fs::path exact = fs::path(cfg).replace_extension(extension); is_file(exact)) return exact;
  for (const fs::path& path : files_in(cfg.parent_path(), extension)) {
    if (path.stem() == cfg.stem()) return path;
  }
  return std::nullopt;
}

ModelFile open(const fs::path& path) {
  return {InputFile::open(path), path};
}

/// For the message that a folder lacks a model's file: a sentence on what it holds instead, or nothing.
std::string mention_foreign_model(const fs::path& folder) {
  for (const fs::path& path : files_in(folder)) {
    const WrongFileType* type = find_foreign_model(path);
    if (type != nullptr && !type->extensions.starts_with(".yaml")) {
      return fmt::format(". {} is {}. {}", path.string(), type->what, type->remedy);
    }
  }
  return "";
}

/// What training has left in these folders, best first.
Paths trained_weights(const std::string& run, const Paths& folders) {
  Paths found;
  for (const char* ending : {"_best.weights", "_final.weights", "_last.weights"}) {
    for (const fs::path& folder : folders) {
      if (fs::path path = folder / (run + ending); is_file(path)) found.push_back(std::move(path));
    }
  }
  return found;
}

void find_weights(ModelFiles& files) {
  const fs::path& cfg = files.cfg.path;
  const fs::path folder = cfg.parent_path();
  // The files in a run's own folder are all of one run, so there is no doubt to warn of.
  if (is_prepared(files.cfg.file) && !sibling_file(cfg, ".weights")) {
    if (const Paths trained = trained_weights(run_name(cfg), {folder}); !trained.empty()) {
      files.weights = open(trained.front());
      return;
    }
    if (is_file(folder / (run_name(cfg) + "_start.weights"))) {
      files.missing_weights = fmt::format(
          "{0}: has not been trained yet: there is no {1}_best, _final or _last.weights beside it. Train it, or name "
          "the weights file",
          cfg.string(), run_name(cfg));
      return;
    }
  }
  // Darknet's own layout has cfg/ and backup/ side by side.
  Paths folders{folder, folder / "backup"};
  if (folder.filename() == "cfg") folders.push_back(folder.parent_path() / "backup");
  Paths found = trained_weights(run_name(cfg), folders);
  if (const auto path = sibling_file(cfg, ".weights")) found.insert(found.begin(), *path);
  const Paths others = files_in(folder, ".weights");
  if (found.empty() && others.size() == 1 && files_in(folder, ".cfg") == Paths{folder / cfg.filename()}) found = others;

  // These may be another cfg's, so they are never chosen. But the user may well mean one of them.
  folders.emplace_back("backup");
  Paths candidates = found;
  for (const std::string& run : {run_name(cfg), darknet_run_name(cfg)}) {
    for (fs::path& path : trained_weights(run, folders)) {
      const auto is_same = [&, ignored = std::error_code()](const fs::path& known) mutable {
        return fs::equivalent(path, known, ignored);
      };
      if (std::ranges::none_of(candidates, is_same)) candidates.push_back(std::move(path));
    }
  }

  if (found.empty()) {
    if (candidates.empty()) candidates = others;
    files.missing_weights = fmt::format(
        "{}: no weights were found. Tried {}, and {}_best, _final and _last.weights beside it and in {}. Name the "
        "weights file{}",
        cfg.string(), fs::path(cfg).replace_extension(".weights").string(), run_name(cfg), folders[1].string(),
        candidates.empty() ? mention_foreign_model(folder) : ", which may be one of " + list(candidates));
    return;
  }
  files.weights = open(found.front());
  if (candidates.size() == 1) return;
  std::error_code ignored;
  const fs::path newest =
      std::ranges::max(candidates, {}, [&](const fs::path& path) { return fs::last_write_time(path, ignored); });
  files.warnings.push_back(
      fmt::format("{}: using {} and not {}. The newest is {}. Name the weights file to choose another", cfg.string(),
                  found.front().string(), list({candidates.begin() + 1, candidates.end()}), newest.string()));
}

void find_names(ModelFiles& files) {
  const fs::path& cfg = files.cfg.path;
  const fs::path folder = cfg.parent_path();
  if (const auto path = sibling_file(cfg, ".names")) {
    files.names = open(*path);
    return;
  }
  Paths found;
  if (const auto path = sibling_file(cfg, ".txt"); path && *path != cfg) found = {*path};
  for (const char* name : {"names.txt", "classes.txt", "labels.txt", "obj.names", "classes.names", "_darknet.labels"}) {
    if (is_file(folder / name) && std::ranges::count(found, folder / name) == 0) found.push_back(folder / name);
  }
  if (found.empty()) found = files_in(folder, ".names");
  files.guessed_names = std::move(found);
}

ModelFiles find_cfg(const fs::path& model) {
  std::error_code ignored;
  const auto folder_name = [&](const fs::path& folder) {
    return fs::absolute(folder / ".", ignored).lexically_normal().parent_path().filename().string();
  };
  if (fs::is_directory(model, ignored)) {
    const Paths cfgs = files_in(model, ".cfg");
    if (cfgs.empty()) {
      const std::string foreign = mention_foreign_model(model);
      fail<InputError>("{}: is a folder without a .cfg file; expected one that holds a model{}", model.string(),
                       foreign.empty() ? ". Check the order of the arguments" : foreign);
    }
    if (cfgs.size() > 1) {
      if (const fs::path own = model / fmt::format("{}.cfg", kPreparedName);
          is_file(own) && is_prepared(open(own).file))
        return {folder_name(model), open(own)};
      fail<InputError>("{}: holds {} cfg files; expected one. Name one of {}", model.string(), cfgs.size(), list(cfgs));
    }
    return {folder_name(model), open(cfgs.front())};
  }
  if (!is_file(model) && !model.has_extension()) {
    if (const fs::path cfg = model.string() + ".cfg"; is_file(cfg)) return {cfg.stem().string(), open(cfg)};
    fail<InputError>(
        "{}: there is no such file or folder; expected a cfg file, a folder that holds one model, demo, or a name that "
        "`nightglass pull --list` shows",
        model.empty() ? "\"\"" : without_passwords(model.string()));
  }
  return {model.filename() == "model.cfg" ? folder_name(model.parent_path()) : model.stem().string(), open(model)};
}

bool means_demo(const fs::path& model) {
  if (model != "demo" || !files_in(model, ".cfg").empty()) return false;
  if (!is_file(model)) return true;
  try {
    read_cfg(InputFile::open(model));
    return false;
  } catch (const InputError&) {
    return true;  // a program or a script of that name
  }
}

ClassNames given_names(const ModelFile& given, Network& network) {
  std::vector<std::string> names = read_names(given.file, network.classes, network.warnings);
  const std::string counts = describe_name_count(given.file.name(), names.size(), network.cfg_name, network.classes);
  if (std::ssize(names) < network.classes) fail<InputError>("{}{}", counts, kOneNameEach);
  if (std::ssize(names) > network.classes) network.warnings.push_back(counts + ". The first names are in use");
  return {std::move(names), given.path};
}

/// The names that all the files of the right length agree on, or none.
ClassNames guess_names(const Paths& paths, Network& network) {
  ClassNames chosen;
  std::vector<std::string> problems;
  for (const fs::path& path : paths) {
    try {
      std::vector<std::string> names = read_names(InputFile::open(path), network.classes, network.warnings);
      if (std::ssize(names) != network.classes) {
        throw InputError(describe_name_count(path.string(), names.size(), network.cfg_name, network.classes));
      }
      if (!chosen.names.empty() && names != chosen.names) {
        network.warnings.push_back(
            fmt::format("{}: its classes are numbered, because the names could be in any of {}. "
                        "Name the file to use",
                        network.cfg_name, list(paths)));
        return {};
      }
      chosen = {std::move(names), path};
    } catch (const InputError& error) {
      problems.push_back(fmt::format("{}. It is skipped, and the classes are numbered", error.what()));
    }
  }
  if (chosen.names.empty()) network.warnings.insert(network.warnings.end(), problems.begin(), problems.end());
  return chosen;
}

}  // namespace

bool is_prepared(const InputFile& cfg) {
  return cfg.head(kPreparedMark.size()) == kPreparedMark;
}

bool is_local_model(const fs::path& model) {
  return model == "demo" || is_file(model) || is_file(model.string() + ".cfg") || !files_in(model, ".cfg").empty();
}

ModelFiles find_model(const fs::path& model, const fs::path& weights, const fs::path& names) {
  const auto embed = [](const char* name, std::span<const std::byte> bytes) {
    return ModelFile{InputFile::from_memory(name, bytes), {}};
  };
  ModelFiles files = !means_demo(model) ? find_cfg(model)
                                        : ModelFiles{"demo", embed("demo.cfg", embedded::demo_cfg()),
                                                     embed("demo.weights", embedded::demo_weights()),
                                                     embed("demo.names", embedded::demo_names())};
  reject_other_kinds(files.cfg.file, FileKind::cfg);
  if (!weights.empty()) files.weights = open(weights);
  if (!names.empty()) files.names = open(names);
  if (!files.weights) find_weights(files);
  if (!files.names) find_names(files);
  return files;
}

void attach_model_weights(Network& network, const ModelFiles& files) {
  if (files.weights) return attach_weights(network, files.weights->file);
  if (!network.arrays.empty()) throw InputError(files.missing_weights);
}

ClassNames class_names(const ModelFiles& files, Network& network) {
  if (network.classes == 0) return {};
  ClassNames result = files.names ? given_names(*files.names, network) : guess_names(files.guessed_names, network);
  return {with_numbers(std::move(result.names), network.classes), result.path};
}

}  // namespace nightglass
