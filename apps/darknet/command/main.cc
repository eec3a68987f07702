// The darknet command: from its words to the function that does the work.

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <span>
#include <variant>
#include <vector>

#include "base/errors.h"
#include "base/os_program.h"
#include "command/commands.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "nightglass/system.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

/// A flag that is known, and that has nothing to act on here.
struct Ignored {
  bool has_value = false;
  std::string_view why{};  ///< Empty if Darknet would do no more with it.
};

using Target = std::variant<bool Options::*, int Options::*, float Options::*, std::string Options::*,
                            std::vector<int> Options::*, Ignored>;

struct Argument {
  std::string_view name;
  Target target;
};

// Where two flags set the same field, the lower one here wins.
constexpr std::array kArguments{
    Argument{"DATA", &Options::data},
    Argument{"CFG", &Options::cfg},
    Argument{"WEIGHTS", &Options::weights},
    Argument{"IMAGE", &Options::input},
    Argument{"VIDEO", &Options::input},
    Argument{"OUT", &Options::out},
    Argument{"LAYERS", &Options::layers},
    Argument{"-i", &Options::gpus},
    Argument{"-nogpu", &Options::no_gpu},
    Argument{"-gpus", &Options::gpus},
    Argument{"-thresh", &Options::threshold},
    Argument{"-iou_thresh", &Options::iou_threshold},
    Argument{"-points", &Options::points},
    Argument{"-t", &Options::top},
    Argument{"-letter_box", &Options::letterbox},
    Argument{"-ext_output", &Options::coordinates},
    Argument{"-save_labels", &Options::save_labels},
    Argument{"-dont_show", &Options::dont_show},
    Argument{"-out", &Options::out},
    Argument{"-num_of_clusters", &Options::clusters},
    Argument{"-width", &Options::width},
    Argument{"-height", &Options::height},
    Argument{"-map", &Options::evaluate},
    Argument{"-topk", &Options::evaluate},
    Argument{"-mAP_epochs", &Options::evaluation_epochs},
    Argument{"-clear", &Options::clear},
    Argument{"-show_imgs", &Options::save_samples},
    Argument{"-c", &Options::camera},
    Argument{"-out_filename", &Options::video_out},
    Argument{"-prefix", &Options::frame_prefix},
    Argument{"-json_file_output", &Options::out},
    Argument{"-dontdraw_bbox", &Options::dont_draw},
    Argument{"-benchmark", &Options::benchmark},
    Argument{"-time_limit_sec", &Options::time_limit},
    Argument{"-mjpeg_port", &Options::mjpeg_port},
    Argument{"-json_port", &Options::json_port},
    Argument{"-listen", &Options::listen},
    Argument{"-tls_ca", &Options::tls_ca},
    Argument{"-no_verify_tls", &Options::no_verify_tls},
    Argument{"-hier", Ignored{true}},
    Argument{"-dontuse_opencv", Ignored{false}},
    Argument{"-avgframes", Ignored{true, "each frame gets its own boxes, with no smoothing"}},
    Argument{"-s", Ignored{true, "every frame of a file is used, and the newest of a live source"}},
    Argument{"-http_post_host", Ignored{true, "nothing is posted. Read the boxes from -json_port"}},
    Argument{"-chart", Ignored{true, "the chart starts anew"}},
    Argument{"-show", Ignored{false, "there are no windows"}},
    Argument{"-benchmark_layers", Ignored{false, "use nightglass bench --profile"}},
    Argument{"-cuda_debug_sync", Ignored{false, "it is for debugging Darknet's own kernels"}},
};

struct Command {
  std::string_view name;
  std::string_view operands;  ///< Those in brackets may be left out.
  std::string_view flags;
  bool (*run)(const Options&);
  void (*preset)(Options&) = [](Options& /*options*/) {};
};

constexpr std::string_view kCommonFlags = "-i -nogpu -dont_show";

constexpr std::array kCommands{
    Command{"detect", "CFG [WEIGHTS] [IMAGE]", "-thresh -ext_output", detector_test,
            [](Options& options) { options = {.data = "cfg/coco.data", .threshold = 0.24F}; }},
    Command{"detector test", "DATA CFG [WEIGHTS] [IMAGE]", "-thresh -ext_output -letter_box -out -save_labels",
            detector_test},
    Command{"detector demo", "DATA CFG [WEIGHTS] [VIDEO]",
            "-thresh -ext_output -letter_box -c -out_filename -prefix -json_file_output -dontdraw_bbox -benchmark "
            "-time_limit_sec -mjpeg_port -json_port -listen -tls_ca -no_verify_tls",
            detector_demo},
    Command{"detector train", "DATA CFG [WEIGHTS]",
            "-map -mAP_epochs -thresh -iou_thresh -clear -gpus -show_imgs -mjpeg_port -listen", train_network},
    Command{"detector map", "DATA CFG [WEIGHTS]", "-thresh -iou_thresh -points", detector_map},
    Command{"detector valid", "DATA CFG [WEIGHTS]", "-out", detector_valid},
    Command{"detector recall", "DATA CFG [WEIGHTS]", "", detector_recall},
    Command{"detector calc_anchors", "DATA", "-num_of_clusters -width -height", calculate_anchors},
    Command{"classify", "CFG [WEIGHTS] [IMAGE]", "", classifier_predict,
            [](Options& options) { options = {.data = "cfg/imagenet1k.data", .top = 5}; }},
    Command{"classifier predict", "DATA CFG [WEIGHTS] [IMAGE]", "-t", classifier_predict},
    Command{"classifier train", "DATA CFG [WEIGHTS]", "-topk -clear -gpus -show_imgs -mjpeg_port -listen",
            train_network, [](Options& options) { options.evaluation_epochs = 2; }},
    Command{"classifier valid", "DATA CFG [WEIGHTS]", "", classifier_valid},
    Command{"partial", "CFG WEIGHTS OUT LAYERS", "", write_partial},
};

bool lists(std::string_view text, std::string_view word) {
  return std::ranges::count(split(text, ' '), word) > 0;
}

std::string usage() {
  std::string text = "usage: darknet <function>\n";
  for (const Command& command : kCommands) {
    text += fmt::format("\n  darknet {} {}", command.name, command.operands);
    if (!command.flags.empty()) text += fmt::format("\n      {}", command.flags);
  }
  return text + fmt::format("\n\nAll take {}. This is nightglass {}", kCommonFlags, version());
}

template <class Number>
Number parse(std::string_view name, std::string_view text) {
  if (const auto number = parse_number<Number>(text)) return *number;
  fail<ArgumentError>("{} is \"{}\"; expected a {}", name, hide_passwords(text),
                      std::is_integral_v<Number> ? "whole number" : "number, such as 0.25");
}

void set_option(Options& options, const Argument& argument, const std::string& value) {
  const auto& [name, target] = argument;
  if (const auto* to = std::get_if<bool Options::*>(&target)) options.** to = true;
  if (const auto* to = std::get_if<int Options::*>(&target)) options.** to = parse<int>(name, value);
  if (const auto* to = std::get_if<float Options::*>(&target)) options.** to = parse<float>(name, value);
  if (const auto* to = std::get_if<std::string Options::*>(&target)) options.** to = value;
  if (const auto* to = std::get_if<std::vector<int> Options::*>(&target); to != nullptr && !value.empty()) {
    (options.**to).clear();
    for (const std::string_view item : split(value, ',')) (options.**to).push_back(parse<int>(name, item));
  }
}

/// Null if there is none.
const Argument* find_flag(std::string_view name) {
  const auto* found = std::ranges::find(kArguments, name, &Argument::name);
  return name.starts_with('-') && found != kArguments.end() ? found : nullptr;
}

/// With their values, in the order of kArguments.
using Flags = std::map<const Argument*, std::string>;

/// Flags may stand anywhere. They are taken out before the other words are counted.
Flags take_flags(std::vector<std::string>& words) {
  Flags flags;
  std::vector<std::string> others;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (const Argument* flag = find_flag(*word)) {
      const auto* ignored = std::get_if<Ignored>(&flag->target);
      const bool has_value =
          ignored != nullptr ? ignored->has_value : !std::holds_alternative<bool Options::*>(flag->target);
      if (has_value) ++word;
      if (has_value && (word == words.end() || find_flag(*word) != nullptr))
        fail<ArgumentError>("{} needs a value", flag->name);
      const std::string value = has_value ? *word : "";
      const std::string& first = flags.try_emplace(flag, value).first->second;
      if (first != value)
        warn(fmt::format("{0} {1} is ignored, because {0} {2} comes first", flag->name, value, first));
    } else if (word->starts_with('-') && !os::file_id(*word)) {
      warn(fmt::format("{} is not a flag of Darknet's, and is ignored", *word));
    } else {
      others.push_back(*word);
    }
  }
  words = std::move(others);
  return flags;
}

Options read_options(const Command& command, std::span<const std::string> operands, const Flags& flags) {
  Options options;
  command.preset(options);
  for (std::string_view name : split(command.operands, ' ')) {
    const bool optional = name.starts_with('[');
    if (optional) name = name.substr(1, name.size() - 2);
    if (operands.empty() && optional) break;
    if (operands.empty()) {
      fail<ArgumentError>("{} is missing\nusage: darknet {} {}", name, command.name, command.operands);
    }
    set_option(options, *std::ranges::find(kArguments, name, &Argument::name), operands.front());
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

bool run(std::vector<std::string> arguments) {
  if (arguments.empty() || lists("-h -help --help help", arguments.front())) {
    cli::note(usage());
    return true;
  }
  for (std::string& argument : arguments) {
    std::erase_if(argument, [](char c) { return c == '\t' || c == '\r' || c == '\n'; });
  }
  const Flags flags = take_flags(arguments);
  for (const Command& command : kCommands) {
    const std::vector<std::string_view> name = split(command.name, ' ');
    if (std::ranges::equal(name, std::views::take(arguments, std::ssize(name)))) {
      return command.run(read_options(command, std::span(arguments).subspan(name.size()), flags));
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
