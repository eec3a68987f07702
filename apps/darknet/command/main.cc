// The darknet command: from its words to the function that does the work.

#include <algorithm>
#include <array>
#include <ranges>
#include <span>
#include <variant>
#include <vector>

#include "base/errors.h"
#include "base/os_program.h"
#include "command/arguments.h"
#include "command/commands.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "command/outputs.h"
#include "nightglass/system.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

struct Command {
  std::string_view name;
  std::string_view operands;  ///< Those in brackets may be left out.
  std::string_view flags;
  bool (*run)(const Options&);
  void (*preset)(Options&) = [](Options& /*options*/) {};
};

constexpr std::string_view kCommonFlags = "-i -nogpu -dont_show -log";

bool print_usage(const Options& /*options*/);

constexpr std::array kCommands{
    Command{"detect", "CFG [WEIGHTS] [IMAGE]", "-thresh -nms -ext_output", detector_test,
            [](Options& options) { options = {.data = "cfg/coco.data", .threshold = 0.24F}; }},
    Command{"detector test", "DATA CFG [WEIGHTS] [IMAGE]", "-thresh -nms -ext_output -letter_box -out -save_labels",
            detector_test},
    Command{"detector demo", "DATA CFG [WEIGHTS] [VIDEO]",
            "-thresh -nms -ext_output -letter_box -c -out_filename -prefix -json_file_output -dontdraw_bbox -benchmark "
            "-time_limit_sec -mjpeg_port -json_port -listen -tls_ca -no_verify_tls",
            detector_demo},
    Command{"detector train", "DATA CFG [WEIGHTS]",
            "-map -mAP_epochs -thresh -iou_thresh -clear -gpus -show_imgs -mjpeg_port -listen", train_network},
    Command{"detector map", "DATA CFG [WEIGHTS]", "-thresh -iou_thresh -points", detector_map},
    Command{"detector valid", "DATA CFG [WEIGHTS]", "-out", detector_valid},
    Command{"detector recall", "DATA CFG [WEIGHTS]", "", detector_recall},
    Command{"detector calc_anchors", "DATA", "-num_of_clusters -width -height", calculate_anchors},
    Command{"detector calcanchors", "DATA", "-num_of_clusters -width -height", calculate_anchors,
            [](Options& options) { options = {.clusters = 6, .width = 416, .height = 416}; }},
    Command{"classify", "CFG [WEIGHTS] [IMAGE]", "", classifier_predict,
            [](Options& options) { options = {.data = "cfg/imagenet1k.data", .top = 5}; }},
    Command{"classifier predict", "DATA CFG [WEIGHTS] [IMAGE]", "-t", classifier_predict},
    Command{"classifier train", "DATA CFG [WEIGHTS]", "-topk -clear -gpus -show_imgs -mjpeg_port -listen",
            train_network, [](Options& options) { options.evaluation_epochs = 2; }},
    Command{"classifier valid", "DATA CFG [WEIGHTS]", "", classifier_valid},
    Command{"partial", "CFG WEIGHTS OUT LAYERS", "", write_partial},
    Command{"version", "", "", print_version},
    Command{"help", "", "", print_usage},
};

bool lists(std::string_view text, std::string_view word) {
  return std::ranges::count(split(text, ' '), word) > 0;
}

std::string usage() {
  std::string text = "usage: darknet <function>\n";
  for (const Command& command : kCommands) {
    text += fmt::format("\n  darknet {}{}{}", command.name, command.operands.empty() ? "" : " ", command.operands);
    if (!command.flags.empty()) text += fmt::format("\n      {}", command.flags);
  }
  return text + fmt::format("\n\nAll take {}. This is nightglass {}", kCommonFlags, version());
}

bool print_usage(const Options& /*options*/) {
  cli::print(usage() + "\n");
  return true;
}

/// hank-ai's Darknet knows a model's files by their extensions, in any order. Words that leave a doubt are left alone.
void put_in_order(std::span<std::string> operands) {
  const auto rank = [](const std::string& word) {
    return word.ends_with(".data") ? 0 : word.ends_with(".cfg") ? 1 : word.ends_with(".weights") ? 2 : 3;
  };
  if (std::ranges::count(operands, 0, rank) != 1 || std::ranges::count(operands, 1, rank) != 1) return;
  if (std::ranges::count(operands, 2, rank) <= 1) std::ranges::stable_sort(operands, {}, rank);
}

Options read_options(const Command& command, std::span<std::string> operands, const Flags& flags) {
  if (command.operands.starts_with("DATA CFG")) put_in_order(operands);
  Options options;
  command.preset(options);
  for (std::string_view name : split(command.operands, ' ')) {
    if (name.empty()) break;
    const bool optional = name.starts_with('[');
    if (optional) name = name.substr(1, name.size() - 2);
    if (operands.empty() && optional) break;
    if (operands.empty()) {
      fail<ArgumentError>("{} is missing\nusage: darknet {} {}", name, command.name, command.operands);
    }
    set_option(options, operand_named(name), operands.front());
    operands = operands.subspan(1);
  }
  for (const std::string& extra : operands) warn(hide_passwords(extra) + " is one argument too many, and is ignored");

  for (const auto& [flag, value] : flags) {
    if (const auto* ignored = std::get_if<Ignored>(&flag->target)) {
      if (!ignored->why.empty()) warn(fmt::format("{} has no effect: {}", flag->name, ignored->why));
    } else if (lists(command.flags, flag->name) || lists(kCommonFlags, flag->name)) {
      set_option(options, *flag, value);
    } else {
      warn(fmt::format("{} has no effect on {}", flag->name, command.name));
    }
  }
  if (options.no_gpu) options.gpus = {-1};
  return options;
}

/// The log grows from the start, so the files that it must not be are gathered before the command opens them.
void open_log(const Options& options) {
  ProtectedInputs named{options.data, options.cfg, options.weights, options.input, options.tls_ca, "/dev/stdin"};
  if (os::file_id(options.data)) {
    const DataEntries data = read_data_entries(options.data);
    for (const std::filesystem::path& file : {data.train, data.valid, data.names, data.map}) named.add(file);
  }
  require_different(options.log, options.out);
  require_different(options.log, options.video_out);
  start_log(options.log);
}

/// An error that ends the command goes to the log, and then on to the console.
bool run_with_log(const Command& command, const Options& options) {
  open_log(options);
  try {
    return command.run(options);
  } catch (const std::exception& error) {
    if (!ProtectedInputs::contains(options.log)) report("error: ", error.what());
    cli::log_to({});
    throw;
  }
}

bool run(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    cli::note(usage());
    return true;
  }
  if (lists("-h -help --help", arguments.front())) return print_usage({});
  if (lists("-version --version", arguments.front())) arguments.front() = "version";
  for (std::string& argument : arguments) {
    std::erase_if(argument, [](char c) { return c == '\t' || c == '\r' || c == '\n'; });
  }
  const Flags flags = take_flags(arguments);
  for (const Command& command : kCommands) {
    const std::vector<std::string_view> name = split(command.name, ' ');
    if (std::ranges::equal(name, std::views::take(arguments, std::ssize(name)))) {
      const Options options = read_options(command, std::span(arguments).subspan(name.size()), flags);
      return options.log.empty() ? command.run(options) : run_with_log(command, options);
    }
  }
  std::string name = arguments.empty() ? "" : arguments.front();
  if (lists("detector classifier", name) && arguments.size() > 1) name += " " + arguments[1];
  cli::note(fmt::format("Not an option: {}\n{}", name, usage()));
  return false;
}

}  // namespace
}  // namespace nightglass::compat

int main(int argc, char** argv) {
  using namespace nightglass;
  try {
    return compat::run(os::start_program(argc, argv)) ? 0 : 1;
  } catch (const std::bad_alloc&) {
    cli::note("error: out of host memory");
  } catch (const std::exception& error) {
    compat::report("error: ", error.what());
  }
  return 1;
}
