#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

namespace nightglass {

/// A kind of file that users bring and nothing here reads: what a failed download leaves, an archive, a document, or
/// another framework's model.
struct WrongFileType {
  std::string_view what;
  std::string_view remedy;
  std::string_view start{};       ///< Its first bytes in lower case, with ? for any.
  std::string_view holds{};       ///< What has to come soon after them.
  std::string_view extensions{};  ///< Of a model, each with a blank after it.
};

inline constexpr std::size_t kSignatureBytes = 512;

/// By a file's first bytes. Null if it is none.
const WrongFileType* find_wrong_file_type(std::string_view head);
/// Another framework's model, by its extension, since some have no signature. Null if it is none.
const WrongFileType* find_foreign_model(const std::filesystem::path& path);

}  // namespace nightglass
