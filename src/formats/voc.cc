// Pascal VOC's XML files. pugixml skips a DOCTYPE, so no entity is expanded and no other file is opened.

#include "formats/voc.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <pugixml.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "base/limits.h"
#include "formats/labels.h"
#include "formats/text.h"

namespace nightglass {
namespace {

/// The offset of the last character of the tag, comment or the like that begins at `start`, or npos.
std::size_t end_of_markup(std::string_view text, std::size_t start) {
  for (const auto& [opening, closing] : {std::pair("<!--", "-->"), {"<![CDATA[", "]]>"}, {"<?", "?>"}}) {
    if (text.substr(start).starts_with(opening)) return text.find('>', text.find(closing, start + 2));
  }
  for (std::size_t at = start; at < text.size(); ++at) {
    if (text[at] == '>' || text[at] == '[') return at;  // a DOCTYPE's declarations follow its bracket
    if (text[at] == '"' || text[at] == '\'') at = std::min(text.find(text[at], at + 1), text.size());
  }
  return text.npos;
}

/// The offset of the first element that lies too deep, or npos. pugixml has no limit, and would build the whole tree.
std::size_t find_too_deep(std::string_view text) {
  int depth = 0;
  for (std::size_t start = text.find('<'); start != text.npos;) {
    const std::size_t end = end_of_markup(text, start);
    if (end == text.npos) break;
    if (const char first = text[start + 1]; first == '/') {
      --depth;
    } else if (first != '!' && first != '?') {
      if (depth >= limits::kNesting) return start;
      if (text[end - 1] != '/') ++depth;
    }
    start = text.find('<', end);
  }
  return text.npos;
}

class VocReader {
 public:
  VocReader(std::filesystem::path path, Problems& problems) : path_(std::move(path)), problems_(problems) {}

  /// Throws InputError.
  std::vector<std::string> object_names() {
    parse();
    std::vector<std::string> names;
    for (const pugi::xml_node object : document_.document_element().children("object")) {
      if (const std::string_view name = text_of(object.child("name")); !name.empty()) names.emplace_back(name);
    }
    return names;
  }

  VocLabels read(const ClassIndex& classes, FunctionRef<Size()> image_size) {
    try {
      parse();
    } catch (const InputError& error) {
      problems_.add(Severity::error, "label files that cannot be read", error.what());
      return {};
    }
    const pugi::xml_node root = document_.document_element();
    const std::optional<int> width = side(root.child("size").child("width"));
    const std::optional<int> height = side(root.child("size").child("height"));
    if (!width || !height) return {};
    VocLabels labels{*width > 0 && *height > 0 ? Size{*width, *height} : image_size()};

    std::set<std::tuple<int, float, float, float, float>> seen;
    for (const pugi::xml_node object : root.children("object")) {
      const std::optional<int> id = class_of(object, classes);
      const std::optional<bool> difficult = is_difficult(object.child("difficult"));
      const std::optional<CenterBox> box = box_of(object, labels.size);
      if (!id || !difficult || !box) continue;
      if (!seen.emplace(*id, box->x, box->y, box->width, box->height).second) {
        report(object, Severity::warning, "repeated boxes, kept",
               "an earlier object has the same box, and only one can be found");
      }
      (*difficult ? labels.difficult : labels.truths).push_back({*id, *box});
    }
    return labels;
  }

 private:
  static std::string_view text_of(pugi::xml_node node) { return trim(node.child_value()); }

  void parse() {
    text_ = as_utf8(decode_text(InputFile::open(path_), limits::kVocFileBytes));
    if (const std::size_t at = find_too_deep(text_); at != text_.npos) {
      fail<InputError>("{}: is nested more than {} deep, which is the limit", cite(static_cast<std::ptrdiff_t>(at)),
                       limits::kNesting);
    }
    const pugi::xml_parse_result parsed =
        document_.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    if (!parsed) fail<InputError>("{}: {}; expected Pascal VOC's XML", cite(parsed.offset), parsed.description());
    const pugi::xml_node root = document_.document_element();
    if (lower_case(root.name()) != "annotation") {
      fail<InputError>(
          "{}: the root element is {}; expected Pascal VOC's <annotation>. If the image is background, give it an "
          "empty .txt file",
          cite(root.offset_debug()), excerpt(root.name()));
    }
    const auto objects = root.children("object");
    if (std::distance(objects.begin(), objects.end()) > limits::kBoxesOfImage) {
      fail<InputError>("{}: has more than {} boxes, which is the limit for one image", path_.string(),
                       limits::kBoxesOfImage);
    }
  }

  /// "a.xml:12". Lines are counted from the place cited last, since a file may have a problem in every object.
  std::string cite(std::ptrdiff_t offset) {
    offset = std::clamp<std::ptrdiff_t>(offset, 0, std::ssize(text_));
    const std::ptrdiff_t between =
        std::count(text_.begin() + std::min(offset, cited_), text_.begin() + std::max(offset, cited_), '\n');
    line_ += offset > cited_ ? between : -between;
    cited_ = offset;
    return fmt::format("{}:{}", path_.string(), line_);
  }

  template <class... Args>
  std::nullopt_t report(pugi::xml_node node, Severity severity, std::string_view kind,
                        fmt::format_string<Args...> format, Args&&... args) {
    problems_.add(severity, kind,
                  fmt::format("{}: {}", cite(node.offset_debug()), fmt::format(format, std::forward<Args>(args)...)));
    return std::nullopt;
  }

  /// 0 if the file does not say.
  std::optional<int> side(pugi::xml_node node) {
    const std::optional<double> value = text_of(node).empty() ? 0 : parse_decimal(text_of(node));
    if (value && *value >= 0 && *value <= limits::kImagePixels) return static_cast<int>(std::lround(*value));
    return report(node, Severity::error, "label fields that are not numbers", "<{}> is {}; expected a number of pixels",
                  node.name(), excerpt(text_of(node)));
  }

  std::optional<int> class_of(pugi::xml_node object, const ClassIndex& classes) {
    const pugi::xml_node node = object.child("name");
    const std::string name(text_of(node));
    if (const int id = classes.find_first(name); id != kNoClass) return id;
    const std::vector<std::string>& names = classes.names();
    std::string known = "one of " + list_names(names);
    if (names.empty() || names.front() == "0") known = "the .data file to have `names`, with a file that lists it";
    if (name.empty()) known = "a <name>";
    return report(node.empty() ? object : node, Severity::error, "objects of an unknown class",
                  "found the class {}; expected {}", excerpt(name), known);
  }

  std::optional<bool> is_difficult(pugi::xml_node node) {
    const std::string word = lower_case(text_of(node));
    if (word == "1" || word == "true") return true;
    if (word.empty() || word == "0" || word == "false" || word == "unspecified") return false;
    return report(node, Severity::error, "label fields that are not numbers", "<difficult> is {}; expected 0 or 1",
                  excerpt(text_of(node)));
  }

  std::optional<CenterBox> box_of(pugi::xml_node object, Size image) {
    constexpr std::array kCorners{"xmin", "ymin", "xmax", "ymax"};
    const pugi::xml_node box = object.child("bndbox");
    std::array<float, kCorners.size()> corners{};
    for (std::size_t i = 0; i < corners.size(); ++i) {
      const pugi::xml_node node = box.child(kCorners[i]);
      if (node.empty()) {
        return report(object, Severity::error, "objects without a box",
                      "found no <{}>; expected a <bndbox> with xmin, ymin, xmax and ymax", kCorners[i]);
      }
      const std::optional<double> value = parse_decimal(text_of(node));
      if (!value || std::abs(*value) > limits::kImagePixels) {
        return report(node, Severity::error, "label fields that are not numbers",
                      "<{}> is {}; expected a number of pixels", kCorners[i], excerpt(text_of(node)));
      }
      corners[i] = static_cast<float>(*value);
    }
    const auto [xmin, ymin, xmax, ymax] = corners;
    const auto wrong = [&](Severity severity, std::string_view kind, std::string_view expected) {
      return report(box, severity, kind, "the box is from {},{} to {},{}; expected {}", corners[0], corners[1],
                    corners[2], corners[3], expected);
    };
    if (xmax < xmin || ymax < ymin) return wrong(Severity::error, "boxes of negative size", "the lesser corner first");
    if (xmax <= 1 && ymax <= 1 && std::ranges::any_of(corners, [](float value) { return value > 0 && value < 1; })) {
      return wrong(Severity::error, "boxes that are not in pixels", "pixels, and not fractions of the image");
    }
    // Pixels count from 1, and both ends belong to the box. Many tools write 0 for the image's edge all the same.
    const auto edge = [](float first) { return first < 0 ? first - 1 : std::max(first - 1, 0.F); };
    const float left = edge(xmin);
    const float top = edge(ymin);
    if (xmax <= 0 || ymax <= 0 || left >= static_cast<float>(image.width) || top >= static_cast<float>(image.height)) {
      return wrong(Severity::warning, "boxes wholly outside their image, skipped",
                   fmt::format("pixels within {}x{}", image.width, image.height));
    }
    // A stray click in a labelling tool leaves a point.
    if (xmax <= left || ymax <= top || (xmin == xmax && ymin == ymax))
      return wrong(Severity::warning, "boxes of no size, skipped", "two corners that lie apart");
    return to_fractions({left, top, xmax - left, ymax - top}, image);
  }

  std::filesystem::path path_;
  Problems& problems_;
  std::string text_;
  pugi::xml_document document_;
  std::ptrdiff_t cited_ = 0;
  std::ptrdiff_t line_ = 1;
};

}  // namespace

VocLabels read_voc(const std::filesystem::path& path, const ClassIndex& classes, FunctionRef<Size()> image_size,
                   Problems& problems) {
  return VocReader(path, problems).read(classes, image_size);
}

std::vector<std::string> read_voc_names(const std::filesystem::path& path) {
  Problems problems;
  std::vector<std::string> names;
  problems.attempt([&] { names = VocReader(path, problems).object_names(); });
  return names;
}

}  // namespace nightglass
