#include "pipeline/label_formats.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "formats/text.h"

namespace nightglass {
namespace {

std::vector<Detection> clipped_labels(const LabelledImage& image) {
  std::vector<Detection> labels;
  for (const Detection& found : image.detections) {
    if (is_hidden(found.name)) continue;
    if (const auto box = clip(found.box, image.size)) labels.push_back({found.class_id, found.name, found.score, *box});
  }
  return labels;
}

/// Text as XML and JSON can both hold it: valid UTF-8, with `special` and the controls written by `escape`.
std::string escaped(std::string_view text, std::string_view special, std::string (*escape)(int code)) {
  std::string result;
  for (const char c : as_utf8(text)) {
    const int code = static_cast<unsigned char>(c);
    result += code < ' ' || special.find(c) != special.npos ? escape(code) : std::string(1, c);
  }
  return result;
}

std::string xml_escaped(std::string_view text) {
  return escaped(text, "<>&", [](int code) { return fmt::format("&#{};", std::max(code, int{' '})); });
}

std::string json_escaped(std::string_view text) {
  return escaped(text, "\"\\", [](int code) { return fmt::format("\\u{:04x}", code); });
}

}  // namespace

std::string yolo_text(const LabelledImage& image) {
  std::string text;
  for (const Detection& label : clipped_labels(image)) {
    const auto [x, y, width, height] = to_fractions(label.box, image.size);
    text += fmt::format("{} {:.6f} {:.6f} {:.6f} {:.6f}\n", label.class_id, x, y, width, height);
  }
  return text;
}

std::string voc_text(const LabelledImage& image) {
  std::string text = fmt::format(
      "<annotation>\n  <filename>{}</filename>\n"
      "  <size><width>{}</width><height>{}</height><depth>3</depth></size>\n",
      xml_escaped(image.file.filename().string()), image.size.width, image.size.height);
  for (const Detection& label : clipped_labels(image)) {
    // Pixels count from 1, and both ends belong to the box.
    const auto& [left, top, width, height] = label.box;
    const long x = std::lround(left);
    const long y = std::lround(top);
    text += fmt::format(
        "  <object>\n    <name>{}</name>\n    <pose>Unspecified</pose>\n    <truncated>0</truncated>\n"
        "    <difficult>0</difficult>\n"
        "    <bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>\n  </object>\n",
        xml_escaped(label.name), x + 1, y + 1, std::lround(left + width), std::lround(top + height));
  }
  return text + "</annotation>\n";
}

void CocoText::add(const LabelledImage& image) {
  images_ +=
      fmt::format(R"({}{{"id":{},"file_name":"{}","width":{},"height":{}}})", images_.empty() ? "" : ",\n",
                  ++image_count_, json_escaped(image.file.generic_string()), image.size.width, image.size.height);
  for (const Detection& label : clipped_labels(image)) {
    const auto& [left, top, width, height] = label.box;
    annotations_ += fmt::format(
        R"({}{{"id":{},"image_id":{},"category_id":{},"bbox":[{},{},{},{}],"area":{},"iscrowd":0,"segmentation":[]}})",
        annotations_.empty() ? "" : ",\n", ++annotation_count_, image_count_, label.class_id + 1, left, top, width,
        height, width * height);
  }
}

std::string CocoText::text(std::span<const std::string> names) const {
  std::vector<std::string> categories;
  for (const std::string& name : names) {
    categories.push_back(fmt::format(R"({{"id":{},"name":"{}"}})", categories.size() + 1, json_escaped(name)));
  }
  return fmt::format(
      "{{\"info\":{{}},\"licenses\":[],\n\"categories\":[\n{}],\n\"images\":[\n{}],\n\"annotations\":[\n{}]}}\n",
      join(categories, ",\n"), images_, annotations_);
}

}  // namespace nightglass
