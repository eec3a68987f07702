#include "dataset/coco_tables.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "formats/labels.h"
#include "formats/text.h"

namespace nightglass {
namespace {

constexpr int kEntry = 3;  // the depth of an object in a table in the file's object

/// Counts ahead of the parser, whose tables would have taken a gigabyte by the time that they reach the limit.
bool has_too_many_entries(std::string_view text) {
  std::int64_t entries = 0;
  int depth = 0;
  bool in_string = false;
  bool escaped = false;
  for (const char c : text) {
    if (in_string) {
      in_string = escaped || c != '"';
      escaped = !escaped && c == '\\';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '}' || c == ']') {
      --depth;
    } else if (c == '{' || c == '[') {
      if (++depth == kEntry && c == '{' && ++entries > limits::kCocoEntries) return true;
    }
  }
  return false;
}

/// Fills the tables from the parser's events.
class CocoParser : public nlohmann::json::json_sax_t {
 public:
  CocoParser(const InputFile& file, CocoTables& tables) : file_(file), tables_(tables) {}

  bool null() override { return true; }
  bool binary(binary_t& /*bytes*/) override { return true; }
  bool boolean(bool value) override { return take(value ? 1 : 0); }
  bool number_integer(number_integer_t value) override { return take(static_cast<double>(value)); }
  bool number_unsigned(number_unsigned_t value) override { return take(static_cast<double>(value)); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return take(value); }

  bool string(string_t& text) override {
    if (named_ != nullptr && depth_ == kEntry) {
      const bool is_image = table_ == "images";
      if (key_ == (is_image ? "file_name" : "name")) named_->name = is_image ? text : std::string(trim(text));
      if (key_ == "supercategory") named_->parent = trim(text);
    }
    // Some tools write numbers as text.
    if (const std::optional<double> number = text.size() < 32 ? parse_decimal(text) : std::nullopt)
      return take(*number);
    if (CocoTables::Id* id = current_id()) *id = text;
    return true;
  }

  bool key(string_t& text) override {
    if (depth_ == 1) table_ = text;
    if (depth_ == kEntry) key_ = text;
    if (depth_ > kEntry) key_.clear();  // a mask's counts are no outline
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    descend();
    if (depth_ != kEntry) return true;
    if (table_ == "images") named_ = &tables_.images.emplace_back();
    if (table_ == "categories") named_ = &tables_.categories.emplace_back();
    if (table_ == "annotations") annotation_ = &tables_.annotations.emplace_back();
    outline_ = {};
    return true;
  }

  bool end_object() override {
    if (depth_-- != kEntry) return true;
    if (annotation_ != nullptr && annotation_->bbox.empty() && outline_.numbers >= 6) {
      const auto [left, top] = outline_.least;
      annotation_->bbox = {left, top, outline_.most[0] - left, outline_.most[1] - top};
    }
    named_ = nullptr;
    annotation_ = nullptr;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    descend();
    return true;
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    file_.reject_wrong_file_type("COCO annotations");
    const std::string_view text = error.what();
    const std::string_view reason = text.substr(text.find(']') + 1, 200);  // after its own code
    fail<InputError>("{}: is not JSON:{}", file_.name(), as_utf8(reason));
  }

 private:
  struct Outline {
    std::array<double, 2> least{HUGE_VAL, HUGE_VAL};
    std::array<double, 2> most{-HUGE_VAL, -HUGE_VAL};
    std::size_t numbers = 0;
  };

  void descend() {
    if (++depth_ > limits::kNesting)
      fail<InputError>("{}: is nested more than {} deep, which is the limit", file_.name(), limits::kNesting);
  }

  CocoTables::Id* current_id() const {
    if (depth_ != kEntry) return nullptr;
    if (named_ != nullptr) return key_ == "id" ? &named_->id : nullptr;
    if (annotation_ == nullptr) return nullptr;
    if (key_ == "image_id") return &annotation_->image_id;
    if (key_ == "category_id") return &annotation_->category_id;
    return key_ == "id" ? &annotation_->id : nullptr;
  }

  bool take(double number) {
    if (CocoTables::Id* id = current_id()) {
      *id = number;
    } else if (annotation_ != nullptr) {
      take_for_annotation(number);
    } else if (named_ != nullptr && depth_ == kEntry) {
      const auto side = static_cast<int>(std::clamp(number, 0.0, 1e9));
      if (key_ == "width") named_->size.width = side;
      if (key_ == "height") named_->size.height = side;
      if (key_ == "name" && table_ == "categories" && named_->name.empty()) named_->name = fmt::format("{}", number);
    }
    return true;
  }

  void take_for_annotation(double number) {
    if (depth_ == kEntry) {
      if (key_ == "area") annotation_->area = number;
      if (key_ == "iscrowd") annotation_->crowd = number != 0;
    } else if (key_ == "segmentation") {
      const std::size_t axis = outline_.numbers++ % 2;
      outline_.least[axis] = std::min(outline_.least[axis], number);
      outline_.most[axis] = std::max(outline_.most[axis], number);
    } else if (key_ == "bbox" && annotation_->bbox.size() <= 4) {
      annotation_->bbox.push_back(number);
    }
  }

  const InputFile& file_;
  CocoTables& tables_;
  int depth_ = 0;
  std::string table_;
  std::string key_;
  CocoTables::Named* named_ = nullptr;
  CocoTables::Annotation* annotation_ = nullptr;
  Outline outline_;
};

}  // namespace

CocoTables CocoTables::parse(const InputFile& file) {
  const std::string text = as_utf8(decode_text(file, limits::kAnnotationFileBytes));
  if (has_too_many_entries(text))
    fail<InputError>("{}: has more than {} entries, which is the limit", file.name(), limits::kCocoEntries);
  CocoTables tables;
  CocoParser parser(file, tables);
  nlohmann::json::sax_parse(text, &parser);
  return tables;
}

}  // namespace nightglass
