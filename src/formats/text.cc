#include "formats/text.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/errors.h"
#include "base/limits.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

constexpr char kEndOfFileMark = '\x1A';  // Ctrl-Z, which Windows' `copy a+b` appends

// U+202A comes with a path that is copied from Windows' dialogs, and U+FEFF with two files that were joined.
constexpr std::array kOddBlanks{"\u00A0"sv, "\u2009"sv, "\u200B"sv, "\u200E"sv, "\u202A"sv,
                                "\u202C"sv, "\u202F"sv, "\u3000"sv, "\uFEFF"sv};

bool is_ascii(char byte) {
  return (byte & 0x80) == 0;
}

/// Removes a line and its end from `rest`, and returns the line.
std::string_view take_line(std::string_view& rest) {
  const std::string_view line(rest.begin(), std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }));
  rest.remove_prefix(line.size());
  // CR CR LF is what Python's csv module writes on Windows.
  for (const std::string_view end : {"\r\r\n"sv, "\r\n"sv, "\r"sv, "\n"sv}) {
    if (!rest.starts_with(end)) continue;
    rest.remove_prefix(end.size());
    break;
  }
  return line;
}

void check_lines(const InputFile& file, std::string_view rest) {
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    if (number > limits::kTextFileLines) {
      fail<InputError>("{}: has more than {} lines, which is the limit", file.name(), limits::kTextFileLines);
    }
    if (const std::string_view line = take_line(rest); line.size() > limits::kLineBytes) {
      fail<InputError>("{}:{}: has {} bytes, and the limit for a line is {}", file.name(), number, line.size(),
                       limits::kLineBytes);
    }
  }
}

void reject_zero_bytes(const InputFile& file, std::string_view text, const std::string& expected) {
  const std::size_t first = text.find('\0');
  if (first == text.npos) return;
  if (text.size() - first > 1 && text.find_first_not_of('\0', first) == text.npos) {
    fail<InputError>("{}: ends in {} bytes of zeros, as an interrupted copy leaves; expected {}. Copy it again",
                     file.name(), text.size() - first, expected);
  }
  fail<InputError>(
      "{}: has zero bytes among its {} bytes, so it is a binary file, UTF-32, or UTF-16 without a byte-order mark; "
      "expected {}. If it is text, save it as UTF-8",
      file.name(), file.size(), expected);
}

/// Insertions, deletions, changes and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string decode_text(const InputFile& file, std::uint64_t limit) {
  std::string bytes = file.read_all(limit);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return bytes;
  std::u16string units(bytes.size() / 2, 0);
  for (std::size_t i = 0; i < units.size(); ++i) {
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[2 * i + (second ? 1 : 0)]); };
    units[i] = static_cast<char16_t>(byte(!big_endian) << 8 | byte(big_endian));
  }
  try {
    if (bytes.size() % 2 != 0 && bytes.back() != kEndOfFileMark) throw utf8::not_enough_room();
    return utf8::utf16to8(std::u16string_view(units));
  } catch (const utf8::exception&) {
    fail<InputError>("{}: starts as UTF-16, and is cut short or goes on in another encoding. Save it as UTF-8",
                     file.name());
  }
}

void for_each_line(const InputFile& file, const std::string& expected, FunctionRef<void(const TextLine&)> use) {
  if (file.size() > 0) file.reject_wrong_file_type(expected);
  std::string text = decode_text(file, limits::kTextFileBytes);
  if (text.ends_with(kEndOfFileMark)) text.pop_back();
  reject_zero_bytes(file, text, expected);
  check_lines(file, text);
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view stored = trim(take_line(rest));
    use({number, trim(as_utf8(stored)), stored});
  }
}

std::string as_utf8(std::string_view bytes) {
  if (utf8::is_valid(bytes)) return std::string(bytes);
  // Windows-1252 is Latin-1 but for these.
  constexpr std::u32string_view kFrom128 = U"€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
  static_assert(kFrom128.size() == 32);
  std::u32string text;
  for (const unsigned char byte : bytes) text += byte >= 0x80 && byte < 0xA0 ? kFrom128[byte - 0x80] : byte;
  return utf8::utf32to8(text);
}

std::string with_plain_signs(std::string_view text) {
  std::string result(text);
  if (std::ranges::all_of(text, is_ascii)) return result;
  for (const std::string_view blank : kOddBlanks) result = replace_all(result, blank, " ");
  for (const char* dash : {"\u2010", "\u2011", "\u2013", "\u2212"}) result = replace_all(result, dash, "-");
  return replace_all(result, "\uFF0C", ",");
}

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    if (text.empty() || (is_ascii(text.front()) && is_ascii(text.back()))) break;
    for (const std::string_view blank : kOddBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string_view unquote(std::string_view text) {
  for (const auto& [open, close] : {std::pair{"\""sv, "\""sv}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}) {
    if (text.size() >= open.size() + close.size() && text.starts_with(open) && text.ends_with(close)) {
      return text.substr(open.size(), text.size() - open.size() - close.size());
    }
  }
  return text;
}

std::string_view without_empty_cells(std::string_view row) {
  return row.substr(0, row.find_last_not_of(",; \t") + 1);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMostBytes = 60;
  std::string shown = utf8::replace_invalid(text.substr(0, kMostBytes));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("\"{}{}\"", shown, text.size() > kMostBytes ? "..." : "");
}

NearestWord nearest_word(std::string_view word, std::span<const std::string_view> known) {
  const std::string plain = lower_case(word.substr(0, 64));
  NearestWord nearest;
  std::size_t least = std::string::npos;
  for (const std::string_view candidate : known) {
    if (const std::size_t distance = edit_distance(plain, lower_case(candidate)); distance < least) {
      least = distance;
      nearest = {candidate, distance <= std::max<std::size_t>(1, candidate.size() / 3)};
    }
  }
  return nearest;
}

}  // namespace nightglass
