#include "command/arguments.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "command/messages.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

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
    Argument{"-nms", &Options::nms},
    Argument{"-iou_thresh", &Options::iou_threshold},
    Argument{"-points", &Options::points},
    Argument{"-t", &Options::top},
    Argument{"-letter_box", &Options::letterbox},
    Argument{"-ext_output", &Options::coordinates},
    Argument{"-save_labels", &Options::save_labels},
    Argument{"-dont_show", &Options::dont_show},
    Argument{"-out", &Options::out},
    Argument{"-log", &Options::log},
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
    // The output is always in full, and never in colour.
    Argument{"-verbose", Ignored{false}},
    Argument{"-trace", Ignored{false}},
    Argument{"-nocolour", Ignored{false}},
    Argument{"-colour", Ignored{false}},
    Argument{"-save_weights", Ignored{true, "put a line such as saveweights=500 in the .data file"}},
    Argument{"-skip_classes", Ignored{true, "use nightglass detect --classes"}},
    Argument{"-avgframes", Ignored{true, "each frame gets its own boxes, with no smoothing"}},
    Argument{"-s", Ignored{true, "every frame of a file is used, and the newest of a live source"}},
    Argument{"-http_post_host", Ignored{true, "nothing is posted. Read the boxes from -json_port"}},
    Argument{"-chart", Ignored{true, "the chart starts anew"}},
    Argument{"-show", Ignored{false, "there are no windows"}},
    Argument{"-benchmark_layers", Ignored{false, "use nightglass bench --profile"}},
    Argument{"-cuda_debug_sync", Ignored{false, "it is for debugging Darknet's own kernels"}},
};

/// hank-ai's second names for flags, as `letters_of` gives them.
constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"camera", "c"},
    {"color", "colour"},
    {"nmsthresh", "nms"},
    {"nocolor", "nocolour"},
    {"noshow", "dontshow"},
    {"showdetails", "verbose"},
    {"threshold", "thresh"},
});

/// To hank-ai's Darknet, -dont_show, --dont-show and -DontShow are one flag.
std::string letters_of(std::string_view flag) {
  std::string letters = lower_case(flag);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
  return letters;
}

/// Null if there is none.
const Argument* find_flag(const std::string& word) {
  if (!word.starts_with('-')) return nullptr;
  std::string letters = letters_of(word);
  for (const auto& [alias, usual] : kAliases) {
    if (letters == alias) letters = usual;
  }
  for (const Argument& argument : kArguments) {
    if (!argument.name.starts_with('-') || letters_of(argument.name) != letters) continue;
    return argument.name == word || !os::file_id(word) ? &argument : nullptr;
  }
  return nullptr;
}

template <class Number>
Number parse(std::string_view name, std::string_view text) {
  if (const auto number = parse_number<Number>(text)) return *number;
  fail<ArgumentError>("{} is \"{}\"; expected a {}", name, hide_passwords(text),
                      std::is_integral_v<Number> ? "whole number" : "number, such as 0.25");
}

}  // namespace

const Argument& operand_named(std::string_view name) {
  return *std::ranges::find(kArguments, name, &Argument::name);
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

}  // namespace nightglass::compat
