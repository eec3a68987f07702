#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace nightglass {

/// A piece of a YAML file. Every scalar is text: a class called `no` or `007` keeps its name.
struct YamlNode {
  enum class Kind { scalar, sequence, mapping };

  Kind kind = Kind::scalar;
  int line = 0;
  std::string text{};
  bool quoted = false;
  std::vector<std::shared_ptr<const YamlNode>> children{};  ///< Of a mapping, keys and values in turn.

  /// Nothing, as YAML or Python writes it.
  bool is_null() const;
};

/// The top-level values of the first document, by their keys in lower case. The last of equal keys counts. An alias
/// shares its anchor's node, and tags are ignored. Throws InputError with the line.
std::map<std::string, std::shared_ptr<const YamlNode>> read_yaml(const std::filesystem::path& path);

}  // namespace nightglass
