#include "command/session.h"

#include <fmt/core.h>

#include <cmath>
#include <deque>
#include <future>
#include <iostream>

#include "command/outputs.h"
#include "device.h"
#include "nightglass/video.h"

namespace nightglass::compat {

namespace fs = std::filesystem;

namespace {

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

void report(std::string_view heading, std::string message) {
  for (const auto& [theirs, ours] : {std::pair(" --clear", " -clear"), {" --resume", " nightglass train --resume"}}) {
    const std::string_view flag = theirs;
    if (const std::size_t at = message.find(flag); at != std::string::npos) message.replace(at, flag.size(), ours);
  }
  cli::note(fmt::format("{}{}", heading, message));
}

void warn(std::string message) {
  report("warning: ", std::move(message));
}

void report(std::span<const Problem> problems) {
  for (const Problem& problem : problems) report("", problem.text());
}

void require_file(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) return;
  // A camera's address comes here if the argument before it is forgotten.
  const std::string name = hide_passwords(path.string());
  cli::note("Couldn't open file: " + name);
  throw InputError(fmt::format("{}: there is no such file", fs::absolute(name, ignored).string()));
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
    throw InputError(fmt::format("{0}: has no {1} entry; expected a line such as {1}={1}.txt", options.data, key));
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
  Model model = on_chosen_device(options.gpu, [&](const std::string& device, const std::string& precision) {
    return Model::load(options.cfg, {options.weights, data.names, device, precision});
  });
  const ModelInfo& info = model.info();
  if (info.detector != (kind == Kind::detector)) {
    throw ArgumentError(fmt::format("{} has {} detection layer. Use darknet {}", options.cfg,
                                    info.detector ? "a" : "no", info.detector ? "detector" : "classifier"));
  }
  for (const fs::path& file : {info.cfg, info.weights, info.names_file}) options.inputs->add(file);
  print_layers(info);
  cli::note(fmt::format("Loading weights from {}...Done! Loaded {} layers from weights-file ", info.weights.string(),
                        info.layers.size()));
  for (const std::string& warning : info.warnings) warn(warning);
  cli::note(fmt::format("nightglass {} runs it on {}, {}", version(), info.device, info.precision));
  return model;
}

void print_layers(const ModelInfo& model) {
  std::string table = "   layer          settings                            output\n";
  for (int number = 0; const auto& [section, details, shape, bflops] : model.layers) {
    table += fmt::format("{:4} {:<14} {:<28} {:4} x{:4} x{:4}{}\n", number++, section, details, shape.width,
                         shape.height, shape.channels, bflops > 0 ? fmt::format(" {:5.3f} BF", bflops) : "");
  }
  cli::note(fmt::format("{}Total BFLOPS {:5.3f} ", table, model.bflops));
}

std::string head_lines(const ModelInfo& model) {
  std::string lines;
  for (std::size_t number = 0; number < model.layers.size(); ++number) {
    for (const auto& [section, type] : {std::pair("region", 27), {"yolo", 28}, {"Gaussian_yolo", 29}}) {
      if (model.layers[number].section == section) {
        lines += fmt::format(" Detection layer: {} - type = {} \n", number, type);
      }
    }
  }
  return lines;
}

void report_unreadable(const std::string& path, const Error& error) {
  cli::note(fmt::format("Cannot load image \"{}\"\nerror: {}", hide_passwords(path), error.what()));
  try {
    append_line("bad.list", hide_passwords(path));
  } catch (const Error& failure) {
    warn(failure.what());
  }
}

Tally for_each_entered_image(const Options& options,
                             const std::function<void(const std::string&, const Image&, int)>& use,
                             const std::function<void(const std::string&)>& announce) {
  Tally tally;
  const auto take = [&](const std::string& path) {
    if (announce) announce(path);
    std::optional<Image> image;
    try {
      image = Image::read(path);
    } catch (const InputError& error) {
      report_unreadable(path, error);
    }
    ++(image ? tally.done : tally.failed);
    if (image) use(path, *image, static_cast<int>(tally.done + tally.failed));
  };
  if (!options.input.empty()) {
    take(options.input);
    return tally;
  }

  options.inputs->add("/dev/stdin");
  for (std::string line; cli::print("Enter Image Path: "), std::getline(std::cin, line);) {
    // Only a file comes as UTF-16, and its line ends are two bytes long.
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
      line.append(std::cin.eof() ? "" : "\n").append(std::istreambuf_iterator<char>(std::cin), {});
    }
    for (const fs::path& path : parse_listed_images(line)) take(path.string());
  }
  return tally;
}

Tally for_each_prediction(const Model& model, std::span<const fs::path> images, const PredictOptions& options,
                          const std::function<void(std::size_t, Size, const Prediction&)>& use) {
  using Predicted = std::pair<Size, Prediction>;
  const auto predict = [&](const fs::path& path) {
    const Image image = Image::read(path);
    return Predicted({image.width(), image.height()}, model.predict(image, options));
  };
  // Each holds an image, and a few beyond the cores are enough to keep a GPU busy.
  const std::size_t ahead = std::min(model.info().threads + 1, 32);
  std::deque<std::future<Predicted>> pending;
  Tally tally;
  for (std::size_t index = 0; index < images.size(); ++index, pending.pop_front()) {
    while (pending.size() < ahead && index + pending.size() < images.size()) {
      pending.push_back(std::async(std::launch::async, predict, images[index + pending.size()]));
    }
    std::optional<Predicted> predicted;
    try {
      predicted = pending.front().get();
    } catch (const InputError& error) {
      report_unreadable(images[index].string(), error);
    }
    ++(predicted ? tally.done : tally.failed);
    if (predicted) use(index, predicted->first, predicted->second);
  }
  return tally;
}

std::string ratio_text(float ratio) {
  return std::isnan(ratio) ? "-nan" : fmt::format("{:.2f}", ratio);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace nightglass::compat
