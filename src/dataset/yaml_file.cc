#include "dataset/yaml_file.h"

#include <yaml.h>

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/text.h"

namespace nightglass {
namespace {

/// Builds nodes from libyaml's events, within the limits.
class YamlParser {
 public:
  using Node = std::shared_ptr<const YamlNode>;

  explicit YamlParser(const InputFile& file)
      : file_(file.name()), text_(as_utf8(decode_text(file, limits::kYamlFileBytes))) {
    text_ = replace_all(text_, "\u00A0", " ");  // as in text that is copied from a web page
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text_.data()), text_.size());
  }

  YamlParser(const YamlParser&) = delete;
  YamlParser& operator=(const YamlParser&) = delete;

  ~YamlParser() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  /// Null if the file has none.
  Node first_document() {
    advance();
    if (advance() != YAML_DOCUMENT_START_EVENT) return nullptr;
    advance();
    Node root = node(1);
    advance();
    return root;
  }

 private:
  struct Anchored {
    Node node;
    std::int64_t bytes = 0;
  };

  static std::string text_of(const yaml_char_t* text) {
    return text != nullptr ? reinterpret_cast<const char*>(text) : "";
  }

  int line() const { return static_cast<int>(event_.start_mark.line) + 1; }

  yaml_event_type_t advance() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    const std::string_view problem = parser_.problem;
    const std::string_view before = std::string_view(text_).substr(0, parser_.problem_offset);
    const std::size_t lines =
        parser_.error == YAML_READER_ERROR ? std::ranges::count(before, '\n') : parser_.problem_mark.line;
    const char* hint = "";
    if (problem.find("escape") != problem.npos || problem.find("hexdecimal") != problem.npos)
      hint = ". Put a path with backslashes in single quotes";
    if (problem.find("cannot start any token") != problem.npos || problem.find(" tab ") != problem.npos)
      hint = ". Indent with spaces, not tabs, and put text that starts with a sign in quotes";
    if (problem.find("mapping values") != problem.npos || problem.find("expected ':'") != problem.npos)
      hint = ". Look at the indentation here and above, and for a space after each key's colon";
    fail<InputError>("{}:{}: is not YAML: {}{}", file_, lines + 1, problem, hint);
  }

  /// Counts what the file would hold without aliases, which bounds the work of whoever walks the nodes.
  void count(std::int64_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= limits::kYamlFileBytes) return;
    fail<InputError>("{}:{}: has more than {} bytes with its aliases written out, which is the limit", file_, line(),
                     limits::kYamlFileBytes);
  }

  Node aliased() {
    const std::string name = text_of(event_.data.alias.anchor);
    const auto found = anchors_.find(name);
    if (found == anchors_.end())
      fail<InputError>("{}:{}: the alias {} has no anchor that ends before it", file_, line(), excerpt(name));
    count(found->second.bytes);
    return found->second.node;
  }

  /// The one that starts at the current event.
  Node node(int depth) {
    if (event_.type == YAML_ALIAS_EVENT) return aliased();
    const std::int64_t bytes_before = bytes_;
    const auto result = std::make_shared<YamlNode>(YamlNode{.line = line()});
    std::string anchor;
    if (event_.type == YAML_SCALAR_EVENT) {
      const auto& scalar = event_.data.scalar;
      anchor = text_of(scalar.anchor);
      result->text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
      result->quoted = scalar.style != YAML_PLAIN_SCALAR_STYLE;
    } else {
      if (depth > limits::kNesting)
        fail<InputError>("{}:{}: is nested more than {} deep, which is the limit", file_, line(), limits::kNesting);
      const bool is_mapping = event_.type == YAML_MAPPING_START_EVENT;
      anchor = text_of(is_mapping ? event_.data.mapping_start.anchor : event_.data.sequence_start.anchor);
      result->kind = is_mapping ? YamlNode::Kind::mapping : YamlNode::Kind::sequence;
      while (advance() != (is_mapping ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT))
        result->children.push_back(node(depth + 1));
    }
    count(1 + std::ssize(result->text));
    if (!anchor.empty()) anchors_[anchor] = {result, bytes_ - bytes_before};
    return result;
  }

  std::string file_;
  std::string text_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  std::int64_t bytes_ = 0;
};

}  // namespace

bool YamlNode::is_null() const {
  if (kind != Kind::scalar) return children.empty();
  return text.empty() || (!quoted && (text == "~" || text == "None" || lower_case(text) == "null"));
}

std::map<std::string, std::shared_ptr<const YamlNode>> read_yaml(const std::filesystem::path& path) {
  const InputFile file = InputFile::open(path);
  file.reject_wrong_file_type("a data.yaml");
  const YamlParser::Node root = YamlParser(file).first_document();
  if (root == nullptr || root->kind != YamlNode::Kind::mapping) {
    fail<InputError>("{}: has no keys; expected lines such as \"train: images/train\", with a space after the colon",
                     file.name());
  }
  std::map<std::string, YamlParser::Node> values;
  for (std::size_t i = 0; i + 1 < root->children.size(); i += 2)
    values[lower_case(trim(root->children[i]->text))] = root->children[i + 1];
  return values;
}

}  // namespace nightglass
