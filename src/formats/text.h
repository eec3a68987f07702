#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/strings.h"

namespace nightglass {

/// Without blanks at either end.
struct TextLine {
  int number = 0;
  std::string_view text;    ///< Valid UTF-8.
  std::string_view stored;  ///< The same, but with the bytes that are not UTF-8 as they are, which a path may need.
};

/// The file's bytes, turned into UTF-8 if a byte-order mark says that they are UTF-16. Throws InputError.
std::string decode_text(const InputFile& file, std::uint64_t limit);

/// Goes through a text file with any line ends. `expected` is what it should be: "a cfg file". Throws InputError.
void for_each_line(const InputFile& file, const std::string& expected, FunctionRef<void(const TextLine&)> use);

/// UTF-8 as it is, and anything else as Windows-1252. A caller that shows the result has to say which it was.
std::string as_utf8(std::string_view bytes);
/// Undoes what word processors, web pages and East Asian keyboards do to spaces, minus signs and commas.
std::string with_plain_signs(std::string_view text);

/// Removes blanks from both ends, no-break spaces and invisible marks among them.
std::string_view trim(std::string_view text);
/// Removes one pair of quotes, straight or curly, from around the text.
std::string_view unquote(std::string_view text);
/// Removes the separators that a spreadsheet writes after a row's last value.
std::string_view without_empty_cells(std::string_view row);

/// A piece of a user's file for a message: in quotes, and cut short if it is long.
std::string excerpt(std::string_view text);

struct NearestWord {
  std::string_view word;
  bool close = false;  ///< A slip of the fingers would explain the difference.
};

NearestWord nearest_word(std::string_view word, std::span<const std::string_view> known);

}  // namespace nightglass
