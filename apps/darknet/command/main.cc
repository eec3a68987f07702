// The darknet command: from its words to the function that does the work.

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>
#include <span>
#include <variant>
#include <vector>

#include "base/errors.h"
#include "command/commands.h"
#include "command/messages.h"
#include "nightglass/system.h"
#include "nightglass/video.h"
#include "platform.h"

namespace nightglass::compat {
namespace {

/// A flag that is known, and that has nothing to act on here.
struct Idle {
  bool has_value = false;
  std::string_view why{};  ///< Empty if Darknet would do no more with it.
};

using Target = std::variant<bool Options::*, int Options::*, float Options::*, std::string Options::*, Idle>;

struct Word {
  std::string_view name;
  Target target;
};

constexpr std::array kWords{
    Word{"DATA", &Options::data},
    Word{"CFG", &Options::cfg},
    Word{"WEIGHTS", &Options::weights},
    Word{"IMAGE", &Options::input},
    Word{"VIDEO", &Options::input},
    Word{"OUT", &Options::out},
    Word{"LAYERS", &Options::layers},
    Word{"-i", &Options::gpu},
    Word{"-nogpu", &Options::no_gpu},
    Word{"-gpus", &Options::gpus},
    Word{"-thresh", &Options::threshold},
    Word{"-iou_thresh", &Options::iou_threshold},
    Word{"-points", &Options::points},
    Word{"-t", &Options::top},
    Word{"-letter_box", &Options::letterbox},
    Word{"-ext_output", &Options::coordinates},
    Word{"-save_labels", &Options::save_labels},
    Word{"-dont_show", &Options::dont_show},
    Word{"-out", &Options::out},
    Word{"-num_of_clusters", &Options::clusters},
    Word{"-width", &Options::width},
    Word{"-height", &Options::height},
    Word{"-map", &Options::evaluate},
    Word{"-topk", &Options::evaluate},
    Word{"-mAP_epochs", &Options::evaluation_epochs},
    Word{"-clear", &Options::clear},
    Word{"-show_imgs", &Options::save_samples},
    Word{"-c", &Options::camera},
    Word{"-out_filename", &Options::video_out},
    Word{"-prefix", &Options::frame_prefix},
    Word{"-json_file_output", &Options::out},
    Word{"-dontdraw_bbox", &Options::dont_draw},
    Word{"-benchmark", &Options::benchmark},
    Word{"-time_limit_sec", &Options::time_limit},
    Word{"-mjpeg_port", &Options::mjpeg_port},
    Word{"-json_port", &Options::json_port},
    Word{"-listen", &Options::listen},
    Word{"-tls_ca", &Options::tls_ca},
    Word{"-no_verify_tls", &Options::no_verify_tls},
    Word{"-hier", Idle{true}},
    Word{"-dontuse_opencv", Idle{false}},
    Word{"-avgframes", Idle{true, "each frame gets its own boxes, with no smoothing"}},
    Word{"-s", Idle{true, "every frame of a file is used, and the newest of a live source"}},
    Word{"-http_post_host", Idle{true, "nothing is posted. Read the boxes from -json_port"}},
    Word{"-chart", Idle{true, "the chart starts anew"}},
    Word{"-show", Idle{false, "there are no windows"}},
    Word{"-benchmark_layers", Idle{false, "use nightglass bench --profile"}},
    Word{"-cuda_debug_sync", Idle{false, "it is for debugging Darknet's own kernels"}},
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
    Command{"detect", "CFG [WEIGHTS] [IMAGE]", "-thresh -ext_output", detect_objects,
            [](Options& options) { options = {.data = "cfg/coco.data", .threshold = 0.24F}; }},
    Command{"detector test", "DATA CFG [WEIGHTS] [IMAGE]", "-thresh -ext_output -letter_box -out -save_labels",
            detect_objects},
    Command{"detector demo", "DATA CFG [WEIGHTS] [VIDEO]",
            "-thresh -ext_output -letter_box -c -out_filename -prefix -json_file_output -dontdraw_bbox -benchmark "
            "-time_limit_sec -mjpeg_port -json_port -listen -tls_ca -no_verify_tls",
            demo_detector},
    Command{"detector train", "DATA CFG [WEIGHTS]",
            "-map -mAP_epochs -thresh -iou_thresh -clear -gpus -show_imgs -mjpeg_port -listen", train_network},
    Command{"detector map", "DATA CFG [WEIGHTS]", "-thresh -iou_thresh -points", measure_map},
    Command{"detector valid", "DATA CFG [WEIGHTS]", "-out", write_results},
    Command{"detector recall", "DATA CFG [WEIGHTS]", "", measure_recall},
    Command{"detector calc_anchors", "DATA", "-num_of_clusters -width -height", calculate_anchors},
    Command{"classify", "CFG [WEIGHTS] [IMAGE]", "", predict_classes,
            [](Options& options) { options = {.data = "cfg/imagenet1k.data", .top = 5}; }},
    Command{"classifier predict", "DATA CFG [WEIGHTS] [IMAGE]", "-t", predict_classes},
    Command{"classifier train", "DATA CFG [WEIGHTS]", "-topk -clear -gpus -show_imgs -mjpeg_port -listen",
            train_network, [](Options& options) { options.evaluation_epochs = 2; }},
    Command{"classifier valid", "DATA CFG [WEIGHTS]", "", measure_classifier},
    Command{"partial", "CFG WEIGHTS OUT LAYERS", "", write_partial},
};

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, ' ')) words.emplace_back(word.begin(), word.end());
  return words;
}

bool lists(std::string_view text, std::string_view word) {
  return std::ranges::count(words_of(text), word) > 0;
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
  Number number{};
  const auto [rest, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem == std::errc() && rest == text.data() + text.size()) return number;
  fail<ArgumentError>("{} is \"{}\"; expected a {}", name, text,
                      std::is_integral_v<Number> ? "whole number" : "number, such as 0.25");
}

struct Setting {
  const Word* word;
  std::string value;

  void apply(Options& options) const {
    const auto& [name, target] = *word;
    if (const auto* to = std::get_if<bool Options::*>(&target)) options.** to = true;
    if (const auto* to = std::get_if<int Options::*>(&target)) options.** to = parse<int>(name, value);
    if (const auto* to = std::get_if<float Options::*>(&target)) options.** to = parse<float>(name, value);
    if (const auto* to = std::get_if<std::string Options::*>(&target)) options.** to = value;
  }
};

/// Flags may stand anywhere. They are taken out before the other words are counted.
std::vector<Setting> take_flags(std::vector<std::string>& arguments) {
  std::vector<Setting> flags;
  std::vector<std::string> others;
  for (auto argument = arguments.begin(); argument != arguments.end(); ++argument) {
    const auto* word = std::ranges::find(kWords, *argument, &Word::name);
    if (std::error_code ignored;
        !argument->starts_with('-') || (word == kWords.end() && std::filesystem::exists(*argument, ignored))) {
      others.push_back(*argument);
    } else if (word == kWords.end()) {
      warn(fmt::format("{} is not a flag of Darknet's, and is ignored", *argument));
    } else {
      const auto* idle = std::get_if<Idle>(&word->target);
      const bool has_value = idle != nullptr ? idle->has_value : !std::holds_alternative<bool Options::*>(word->target);
      if (has_value && ++argument == arguments.end()) fail<ArgumentError>("{} needs a value", word->name);
      flags.push_back({word, has_value ? *argument : ""});
    }
  }
  arguments = std::move(others);
  return flags;
}

Options read_options(const Command& command, std::span<const std::string> operands, std::span<const Setting> flags) {
  Options options;
  command.preset(options);
  for (std::string_view name : words_of(command.operands)) {
    const bool optional = name.starts_with('[');
    if (optional) name = name.substr(1, name.size() - 2);
    if (operands.empty() && optional) break;
    if (operands.empty()) {
      fail<ArgumentError>("{} is missing\nusage: darknet {} {}", name, command.name, command.operands);
    }
    Setting{std::ranges::find(kWords, name, &Word::name), operands.front()}.apply(options);
    operands = operands.subspan(1);
  }
  for (const std::string& extra : operands) warn(hide_passwords(extra) + " is one argument too many, and is ignored");

  for (const Setting& flag : flags) {
    const std::string_view name = flag.word->name;
    if (const auto* idle = std::get_if<Idle>(&flag.word->target)) {
      if (!idle->why.empty()) warn(fmt::format("{} has no effect: {}", name, idle->why));
    } else if (const Setting& first = *std::ranges::find(flags, flag.word, &Setting::word); first.value != flag.value) {
      warn(fmt::format("{0} {1} is ignored, because {0} {2} comes first", name, flag.value, first.value));
    } else if (lists(command.flags, name) || lists(kCommonFlags, name)) {
      flag.apply(options);
    } else {
      warn(fmt::format("{} has no effect on {}", name, command.name));
    }
  }
  for (std::size_t first = 0; first < options.gpus.size();) {
    const std::size_t end = std::min(options.gpus.find(',', first), options.gpus.size());
    options.cards.push_back(parse<int>("-gpus", options.gpus.substr(first, end - first)));
    options.gpu = options.cards.front();
    first = end + 1;
  }
  if (options.no_gpu) options.gpu = -1;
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
  const std::vector<Setting> flags = take_flags(arguments);
  for (const Command& command : kCommands) {
    const std::vector<std::string_view> name = words_of(command.name);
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
    return compat::run(cli::start_program(argc, argv)) ? 0 : 1;
  } catch (const std::bad_alloc&) {
    cli::note("error: out of host memory");
  } catch (const std::exception& error) {
    compat::report("error: ", error.what());
  }
  return 1;
}
