#include "command/session.h"

#include <fmt/core.h>

#include <cerrno>
#include <cmath>
#include <deque>
#include <future>
#include <iostream>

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
  return read_listed_images(options.data, list);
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
    TextFile("bad.list", std::ios::app).write(hide_passwords(path) + "\n");
  } catch (const OutputError& failure) {
    warn(failure.what());
  }
}

bool for_each_entered_image(const Options& options,
                            const std::function<void(const std::string&, const Image&, int)>& use) {
  int number = 0;
  const auto take = [&](const std::string& path) {
    ++number;
    std::optional<Image> image;
    try {
      image = Image::read(path);
    } catch (const InputError& error) {
      report_unreadable(path, error);
    }
    if (image) use(path, *image, number);
    return image.has_value();
  };
  if (!options.input.empty()) return take(options.input);

  bool all_read = true;
  for (std::string line; cli::print("Enter Image Path: "), std::getline(std::cin, line);) {
    // Only a file comes as UTF-16, and its line ends are two bytes long.
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
      line.append(std::cin.eof() ? "" : "\n").append(std::istreambuf_iterator<char>(std::cin), {});
    }
    for (const fs::path& path : parse_listed_images(line)) all_read = take(path.string()) && all_read;
  }
  return all_read;
}

bool for_each_prediction(const Model& model, std::span<const fs::path> images, const PredictOptions& options,
                         const std::function<void(std::size_t, Size, const Prediction&)>& use) {
  using Predicted = std::pair<Size, Prediction>;
  const auto predict = [&](const fs::path& path) {
    const Image image = Image::read(path);
    return Predicted({image.width(), image.height()}, model.predict(image, options));
  };
  // Each holds an image, and a few beyond the cores are enough to keep a GPU busy.
  const std::size_t ahead = std::min(model.info().threads + 1, 32);
  std::deque<std::future<Predicted>> pending;
  bool all_read = true;
  for (std::size_t index = 0; index < images.size(); ++index, pending.pop_front()) {
    while (pending.size() < ahead && index + pending.size() < images.size()) {
      pending.push_back(std::async(std::launch::async, predict, images[index + pending.size()]));
    }
    std::optional<Predicted> predicted;
    try {
      predicted = pending.front().get();
    } catch (const InputError& error) {
      report_unreadable(images[index].string(), error);
      all_read = false;
    }
    if (predicted) use(index, predicted->first, predicted->second);
  }
  return all_read;
}

TextFile::TextFile(fs::path path, std::ios::openmode mode)
    : path_(std::move(path)), stream_(path_, mode | std::ios::binary) {
  write("");
}

void TextFile::write(std::string_view text) {
  if (stream_ << text << std::flush) return;
  throw OutputError(fmt::format("{}: cannot be written: {}", path_.string(), std::generic_category().message(errno)));
}

std::string ratio_text(float ratio) {
  return std::isnan(ratio) ? "-nan" : fmt::format("{:.2f}", ratio);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace nightglass::compat
