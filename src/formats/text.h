#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace nightglass {

/// The lines of a text file as valid UTF-8, without blanks at either end, however an editor saved it: in UTF-8, UTF-16
/// or Windows-1252, with any line ends. `expected` is what it should be: "a cfg file". Throws InputError.
std::vector<std::string> read_lines(const InputFile& file, const std::string& expected);

/// Removes blanks from both ends, no-break spaces among them.
std::string_view trim(std::string_view text);
/// Removes one pair of single or double quotes from around the text.
std::string_view unquote(std::string_view text);
/// Changes ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
/// Keeps empty parts, so there is always one more part than there are separators.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator);

/// A piece of a user's file for a message: in quotes, and cut short if it is long.
std::string excerpt(std::string_view text);

struct NearestWord {
  std::string_view word;
  bool close = false;  ///< A slip of the fingers would explain the difference.
};

NearestWord nearest_word(std::string_view word, std::span<const std::string_view> known);

}  // namespace nightglass
