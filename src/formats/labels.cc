#include "formats/labels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/limits.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Fields = std::vector<std::string_view>;

constexpr std::array kFieldNames{"class", "x", "y", "width", "height"};
/// A box may overhang the image, but no fraction of one is as large as this.
constexpr double kSurelyPixels = 2;

/// A spreadsheet's #N/A or #REF! is a field gone wrong, and must not hide the rest of its line.
std::string_view label_text(std::string_view line) {
  const std::size_t sign = std::min(line.find('#'), line.size());
  const std::string_view word = line.substr(sign, line.find_first_of(" \t;,\"", sign) - sign);
  return word == "#N/A" || word.ends_with('!') || word.ends_with('?') ? line : line.substr(0, sign);
}

Fields split_at(std::string_view line, std::string_view separators) {
  Fields fields;
  while (!line.empty()) {
    const std::size_t end = std::min(line.find_first_of(separators), line.size());
    std::string_view field = line.substr(0, end);
    while (field.ends_with(',')) field.remove_suffix(1);
    if (field = trim(unquote(field)); !field.empty()) fields.push_back(field);
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  return fields;
}

/// Commas separate fields only where nothing else does: "0 0,5 0,5 0,2 0,2" has decimal commas.
Fields fields_of(std::string_view line) {
  Fields fields = split_at(line, " \t;|");
  const auto is_number = [](std::string_view field) { return parse_decimal(field).has_value(); };
  if (fields.size() >= kFieldNames.size() && std::ranges::all_of(fields, is_number)) return fields;
  return split_at(line, " \t;|,");
}

/// Some scripts print each box as a list or a tuple.
std::string_view without_brackets(std::string_view line) {
  const bool wrapped = (line.starts_with('[') && line.ends_with(']')) || (line.starts_with('(') && line.ends_with(')'));
  return wrapped ? line.substr(1, line.size() - 2) : line;
}

/// Titles that say that the columns are Darknet's. Any others, such as xmin or left, must not be passed over.
bool is_header(const Fields& fields) {
  constexpr std::string_view kLetters = "xywh";
  if (fields.size() != kFieldNames.size() || parse_decimal(fields[0])) return false;
  for (std::size_t i = 0; i < kLetters.size(); ++i) {
    std::string title = lower_case(fields[i + 1]);
    for (const char* word : {"center", "centre", "normalized", "norm", "bbox", "box", "mid", "_", "-", "<", ">", "c"}) {
      title = replace_all(title, word, "");
    }
    if (title != kLetters.substr(i, 1) && title != kFieldNames[i + 1]) return false;
  }
  return true;
}

/// One line of a label file.
struct Line {
  const std::string& file;
  int number;
  Problems& problems;
  LongRows rows;

  template <class... Args>
  std::nullopt_t report(Severity severity, std::string_view kind, fmt::format_string<Args...> format,
                        Args&&... args) const {
    problems.add(severity, kind,
                 fmt::format("{}:{}: {}", file, number, fmt::format(format, std::forward<Args>(args)...)));
    return std::nullopt;
  }

  std::optional<int> class_id(double value, std::string_view written, int classes) const {
    const int most = classes > 0 ? classes : limits::kClasses;
    if (value >= 0 && value < most && value == std::floor(value)) return static_cast<int>(value);
    return report(Severity::error, "class ids out of range", "found class {}; expected a whole number from 0 to {}{}",
                  written, most - 1, value == classes ? ". Classes are counted from 0, not from 1" : "");
  }

  std::optional<CenterBox> box(std::span<const double, 5> values, const Fields& fields) const {
    for (std::size_t i = 1; i < values.size(); ++i) {
      if (std::abs(values[i]) < kSurelyPixels) continue;
      return report(Severity::error, "boxes that are not in fractions of the image",
                    "{} is {}; expected 0 to 1. If these are pixels, divide by the image's width and height",
                    kFieldNames[i], fields[i]);
    }
    const CenterBox box{static_cast<float>(values[1]), static_cast<float>(values[2]), static_cast<float>(values[3]),
                        static_cast<float>(values[4])};
    if (box.width < 0 || box.height < 0) {
      return report(Severity::error, "boxes of negative size", "the size is {} by {}; expected 0 to 1", fields[3],
                    fields[4]);
    }
    if (box.width * box.height == 0) {
      return report(Severity::warning, "boxes of no size, skipped", "the {} is zero",
                    box.width < box.height ? "width" : "height");
    }
    if (!touches_image(box)) {
      return report(Severity::warning, "boxes wholly outside their image, skipped",
                    "the centre is at {}, {}; expected 0 to 1", fields[1], fields[2]);
    }
    return box;
  }

  /// The five fields of the box around the points. None if one of them is not a number.
  static std::optional<std::array<std::string, 5>> around_outline(const Fields& fields) {
    std::array<double, 2> least{HUGE_VAL, HUGE_VAL};
    std::array<double, 2> most{-HUGE_VAL, -HUGE_VAL};
    for (std::size_t i = 1; i < fields.size(); ++i) {
      const std::optional<double> value = parse_decimal(fields[i]);
      if (!value) return std::nullopt;
      const std::size_t axis = (i - 1) % 2;
      least[axis] = std::min(least[axis], *value);
      most[axis] = std::max(most[axis], *value);
    }
    const auto text = [](double value) { return fmt::format("{:.9g}", value); };
    return std::array{std::string(fields[0]), text((least[0] + most[0]) / 2), text((least[1] + most[1]) / 2),
                      text(most[0] - least[0]), text(most[1] - least[1])};
  }

  /// Whether the box is followed by keypoints of x, y and 0, 1 or 2, where an outline would have other numbers.
  static bool has_visibilities(const Fields& fields) {
    if ((fields.size() - kFieldNames.size()) % 3 != 0) return false;
    bool any_visible = false;
    bool all_zero = true;
    for (std::size_t i = kFieldNames.size(); i < fields.size(); i += 3) {
      const double visibility = parse_decimal(fields[i + 2]).value_or(-1);
      if (visibility != 0 && visibility != 1 && visibility != 2) return false;
      any_visible = any_visible || visibility == 2;
      all_zero = all_zero && visibility == 0 && parse_decimal(fields[i]) == 0 && parse_decimal(fields[i + 1]) == 0;
    }
    return any_visible || all_zero || fields.size() % 2 == 0;
  }

  std::optional<Truth> truth_of_long_row(const Fields& fields, int classes) const {
    const bool is_outline = fields.size() % 2 == 1;
    if (rows.keypoints || (rows.outlines && has_visibilities(fields)))
      return truth({fields.begin(), fields.begin() + kFieldNames.size()}, classes);
    if (const auto box = rows.outlines && is_outline ? around_outline(fields) : std::nullopt) {
      problems.note(
          "label lines of more than five numbers are read as outlines or turned boxes, and the upright box around each "
          "is used. If they are keypoints, give kpt_shape in a data.yaml");
      return truth({box->begin(), box->end()}, classes);
    }
    const char* hint = ". If these are keypoints, give kpt_shape in a data.yaml";
    if (is_outline) hint = ". It may be an outline, which is read if the dataset's folder or data.yaml is named";
    if (!std::ranges::all_of(fields, [](std::string_view field) { return parse_decimal(field).has_value(); }))
      hint = ". Lines with words, as KITTI and DOTA have, must be converted";
    return wrong_count(fields, fields.size() == 6 ? ". The sixth may be a detector's score" : hint);
  }

  std::nullopt_t wrong_count(const Fields& fields, std::string_view hint) const {
    return report(Severity::error, "label lines without five fields", "found {}; expected 5: class x y width height{}",
                  count_of(fields.size(), "field"), hint);
  }

  std::optional<Truth> truth(const Fields& fields, int classes) const {
    std::array<double, kFieldNames.size()> values{};
    if (fields.size() < values.size()) return wrong_count(fields, "");
    if (fields.size() > values.size()) return truth_of_long_row(fields, classes);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::optional<double> value = parse_decimal(fields[i]);
      if (!value) {
        const char* hint = i == 0 ? ": its line in the names file, counted from 0" : "";
        if (i == 0 && !parse_decimal(fields[1]))
          hint = ". If these are titles, the columns must be class, the centre's x and y, width, height";
        return report(Severity::error, "label fields that are not numbers", "{} is {}; expected a number{}",
                      kFieldNames[i], excerpt(fields[i]), hint);
      }
      values[i] = *value;
    }
    const std::optional<int> id = class_id(values[0], fields[0], classes);
    const std::optional<CenterBox> place = box(values, fields);
    return id && place ? std::optional(Truth{*id, *place}) : std::nullopt;
  }
};

void add_label_folders(const fs::path& label, std::vector<fs::path>& places) {
  const std::vector<fs::path> parts(label.begin(), label.end());
  for (std::size_t folder = parts.size() - 1; folder-- > 0;) {
    const std::string name = lower_case(parts[folder].string());
    if (name != "images" && name != "jpegimages") continue;
    std::vector<const char*> siblings{"labels"};
    if (parts[folder] == "Images") siblings.push_back("Labels");
    if (label.extension() == ".xml") siblings.insert(siblings.end(), {"Annotations", "annotations"});
    for (const char* labels : siblings) {
      fs::path& place = places.emplace_back();
      for (std::size_t i = 0; i < parts.size(); ++i) place /= i == folder ? fs::path(labels) : parts[i];
    }
  }
}

std::vector<fs::path> places_with_extension(const fs::path& image, const char* extension) {
  const fs::path beside = fs::path(image).replace_extension(extension);
  std::vector<fs::path> places{beside};
  add_label_folders(beside, places);
  // The working folder may itself be the one called images.
  std::error_code problem;
  if (places.size() == 1 && beside.is_relative()) {
    if (const fs::path whole = fs::absolute(beside, problem); !problem) add_label_folders(whole, places);
  }
  return places;
}

/// Whether these two neighbours are in one word or one number. A capital after a small letter starts a word.
bool continues_word(char before, char after) {
  const auto is_in = [](char c, char first, char last) { return c >= first && c <= last; };
  if (is_digit(before)) return is_digit(after);
  if (is_in(before, 'A', 'Z') && is_in(after, 'A', 'Z')) return true;
  return (is_in(before, 'a', 'z') || is_in(before, 'A', 'Z')) && is_in(after, 'a', 'z');
}

/// A plural counts as the word.
bool has_word(std::string_view text, std::string_view word) {
  for (std::size_t at = text.find(word); !word.empty() && at != text.npos; at = text.find(word, at + 1)) {
    if (at > 0 && continues_word(text[at - 1], text[at])) continue;
    for (const std::string_view plural : {"", "s", "es"}) {
      const std::size_t end = at + word.size() + plural.size();
      if (!text.substr(at + word.size()).starts_with(plural)) continue;
      if (end == text.size() || !continues_word(text[end - 1], text[end])) return true;
    }
  }
  return false;
}

}  // namespace

bool is_over_edge(const CenterBox& box) {
  constexpr float kRounding = 1e-5F;
  return std::max(std::abs(box.x - 0.5F) + box.width / 2, std::abs(box.y - 0.5F) + box.height / 2) > 0.5F + kRounding;
}

bool touches_image(const CenterBox& box) {
  return std::abs(box.x - 0.5F) < (1 + box.width) / 2 && std::abs(box.y - 0.5F) < (1 + box.height) / 2;
}

std::vector<fs::path> label_places(const fs::path& image) {
  return places_with_extension(image, ".txt");
}

std::vector<fs::path> voc_places(const fs::path& image) {
  return places_with_extension(image, ".xml");
}

std::vector<Truth> read_labels(const fs::path& path, int classes, Problems& problems, LongRows rows) {
  const std::string file = path.string();
  std::vector<Truth> truths;
  std::set<std::tuple<int, float, float, float, float>> seen;
  int boxes = 0;  // right or wrong
  const auto take = [&](const TextLine& whole) {
    const std::string text = replace_all(with_plain_signs(label_text(whole.text)), "\"", "");
    const Fields fields = fields_of(without_brackets(trim(text)));
    // Excel is told the separator by a first line such as "sep=;".
    if (fields.empty() || (boxes == 0 && (is_header(fields) || text.starts_with("sep=")))) return;
    if (++boxes > limits::kBoxesOfImage) {
      fail<InputError>("{}: has more than {} boxes, which is the limit for one image", file, limits::kBoxesOfImage);
    }
    const Line line{file, whole.number, problems, rows};
    const std::optional<Truth> truth = line.truth(fields, classes);
    if (!truth) return;
    if (!seen.emplace(truth->class_id, truth->box.x, truth->box.y, truth->box.width, truth->box.height).second) {
      line.report(Severity::warning, "repeated boxes, kept",
                  "an earlier line has the same box, and only one can be found");
    }
    truths.push_back(*truth);
  };
  try {
    for_each_line(InputFile::open(path), "a label file", take);
  } catch (const InputError& error) {
    problems.add(Severity::error, "label files that cannot be read", error.what());
  }
  return truths;
}

std::vector<int> classes_in_path(std::string_view path, std::span<const std::string> labels) {
  std::vector<int> found;
  for (int id = 0; id < std::ssize(labels); ++id) {
    if (has_word(path, labels[id])) found.push_back(id);
  }
  if (found.size() < 2) return found;

  const std::string folder = fs::path(replace_all(path, "\\", "/")).parent_path().filename().string();
  if (std::ranges::count(labels, folder) == 1) {
    return {static_cast<int>(std::ranges::find(labels, folder) - labels.begin())};
  }
  std::vector<int> longest;
  for (const int id : found) {
    std::string rest(path);
    for (const int other : found) {
      if (labels[other].size() > labels[id].size()) rest = replace_all(rest, labels[other], "\n");
    }
    if (has_word(rest, labels[id])) longest.push_back(id);
  }
  return longest;
}

std::optional<double> parse_decimal(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::optional<double> value = parse_number<double>(replace_all(with_plain_signs(text), ",", "."));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

}  // namespace nightglass
