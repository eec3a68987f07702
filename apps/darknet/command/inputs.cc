#include "command/inputs.h"

#include "base/errors.h"
#include "base/file.h"
#include "command/messages.h"
#include "command/outputs.h"
#include "device.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

/// As require_file, for a file that the .data file names: the error has the line and the places tried.
void require_entry(const Options& options, const fs::path& path, std::string_view key) {
  try {
    require_file(path);
  } catch (const InputError&) {
    for (const Problem& problem : read_data_entries(options.data).problems) {
      if (problem.kind == key) throw InputError(problem.messages.front());
    }
    throw;
  }
}

}  // namespace

void require_file(const fs::path& path) {
  if (is_there(path)) return;
  // A camera's address comes here if the argument before it is forgotten.
  const std::string name = hide_passwords(path.string());
  cli::note("Couldn't open file: " + name);
  std::error_code ignored;
  fail<InputError>("{}: there is no such file", fs::absolute(name, ignored).string());
}

DataEntries open_data(const Options& options) {
  require_file(options.data);
  DataEntries data = read_data_entries(options.data);
  for (const fs::path& file : {fs::path(options.data), data.train, data.valid, data.names, data.map}) {
    options.inputs->add(file);
  }
  for (const Problem& problem : data.problems) {
    if (problem.severity != Severity::note) report("", problem.text());
  }
  return data;
}

std::vector<fs::path> open_list(const Options& options, const fs::path& list, std::string_view key) {
  if (list.empty()) {
    fail<InputError>("{0}: has no {1} entry; expected a line such as {1}={1}.txt", options.data, key);
  }
  require_entry(options, list, key);
  std::vector<fs::path> images = read_listed_images(options.data, list);
  options.inputs->add(list);
  for (const fs::path& image : images) {
    options.inputs->add(image);
    options.inputs->add(LabelWriter::path_for(image.string()));
  }
  return images;
}

Model open_model(const Options& options, const DataEntries& data, Kind kind) {
  require_file(options.cfg);
  if (!options.weights.empty()) require_file(options.weights);
  if (!data.names.empty()) require_entry(options, data.names, "names");
  Model model = on_chosen_device(options.gpus, [&](const std::string& device, const std::string& precision) {
    return Model::load(options.cfg, {.weights = options.weights,
                                     .names = data.names,
                                     .device = device,
                                     .precision = precision,
                                     .calibration = named_calibration()});
  });
  const ModelInfo& info = model.info();
  if (info.detector != (kind == Kind::detector)) {
    fail<ArgumentError>("{} has {} detection layer. Use darknet {}", options.cfg, info.detector ? "a" : "no",
                        info.detector ? "detector" : "classifier");
  }
  for (const fs::path& file : {info.cfg, info.weights, info.names_file, info.calibration}) options.inputs->add(file);
  print_layers(info);
  cli::note(fmt::format("Loading weights from {}...Done! Loaded {} layers from weights-file ", info.weights.string(),
                        info.layers.size()));
  for (const std::string& warning : info.warnings) warn(warning);
  cli::note(fmt::format("nightglass {} runs it on {}, {}", version(), info.device, info.precision));
  return model;
}

}  // namespace nightglass::compat
