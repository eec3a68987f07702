#include "formats/text.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/errors.h"
#include "base/limits.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kReplacement = 0xFFFD;

// U+202A comes with a path that is copied from Windows' dialogs, and U+FEFF with two files that were joined.
constexpr std::array kOddBlanks{"\u00A0"sv, "\u2009"sv, "\u200B"sv, "\u200E"sv, "\u202A"sv,
                                "\u202C"sv, "\u202F"sv, "\u3000"sv, "\uFEFF"sv};

bool is_ascii(char byte) {
  return (byte & 0x80) == 0;
}

bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 4> kLead{0x00, 0xC0, 0xE0, 0xF0};
  const int more = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(kLead[more] | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

/// The length of the well-formed UTF-8 character that `text` starts with, or 0.
std::size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xF0 ? 4 : (lead >= 0xE0 ? 3 : 2);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!is_continuation(byte)) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  return code >= kLeast[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

/// How a text is stored: in bytes, or in the units of UTF-16. Positions count bytes in both.
struct Encoding {
  std::size_t unit_bytes = 1;
  bool big_endian = false;

  bool is_utf16() const { return unit_bytes == 2; }

  char32_t unit(std::string_view bytes, std::size_t at) const {
    if (at + unit_bytes > bytes.size()) return kReplacement;
    const auto first = static_cast<unsigned char>(bytes[at]);
    if (!is_utf16()) return first;
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  }

  /// The position of the first unit that is `a` or `b`, or else the size.
  std::size_t find_either(std::string_view bytes, char a, char b) const {
    const auto is_either = [=](char byte) { return byte == a || byte == b; };
    if (!is_utf16()) return std::ranges::find_if(bytes, is_either) - bytes.begin();
    const std::size_t low = big_endian ? 1 : 0;
    for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
      if (is_either(bytes[at + low]) && bytes[at + 1 - low] == 0) return at;
    }
    return bytes.size();
  }
};

Encoding encoding_of(std::string_view bytes) {
  // Without a byte-order mark, UTF-16 shows in the zero halves of its first two characters.
  const auto zeros_at = [&](std::size_t at) {
    return bytes.size() >= 4 && bytes[at] == 0 && bytes[at + 2] == 0 && bytes[1 - at] != 0 && bytes[3 - at] != 0;
  };
  if (bytes.starts_with("\xFF\xFE") || zeros_at(1)) return {.unit_bytes = 2};
  if (bytes.starts_with("\xFE\xFF") || zeros_at(0)) return {.unit_bytes = 2, .big_endian = true};
  return {};
}

std::string from_utf16(std::string_view bytes, Encoding encoding) {
  std::string text;
  text.reserve(bytes.size() / 2 * 3);  // the most that it can need, which doubling would exceed
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = encoding.unit(bytes, at);
    if ((code & 0xFC00) == 0xD800 && (encoding.unit(bytes, at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (encoding.unit(bytes, at) & 0x3FF));
    }
    append_utf8(text, (code & ~char32_t{0x7FF}) == 0xD800 ? kReplacement : code);
  }
  return text;
}

/// DOS editors end a file with Ctrl-Z, and some programs fill its last block with zeros.
std::string_view without_filler(std::string_view bytes, Encoding encoding) {
  const auto is_filler = [](char32_t unit) { return unit == 0x1A || unit == 0; };
  std::size_t size = bytes.size() - bytes.size() % encoding.unit_bytes;
  while (size > 0 && is_filler(encoding.unit(bytes, size - encoding.unit_bytes))) size -= encoding.unit_bytes;
  return bytes.substr(0, size);
}

/// Removes a line and its end from `rest`, and returns the line.
std::string_view take_line(std::string_view& rest, Encoding encoding) {
  const std::string_view line = rest.substr(0, encoding.find_either(rest, '\n', '\r'));
  rest.remove_prefix(line.size());
  const auto unit = [&](std::size_t index) { return encoding.unit(rest, index * encoding.unit_bytes); };
  std::size_t units = rest.empty() ? 0 : 1;
  if (unit(0) == '\r' && unit(1) == '\n') units = 2;
  // CR CR LF is CR LF that was converted once too often.
  if (unit(0) == '\r' && unit(1) == '\r' && unit(2) == '\n') units = 3;
  rest.remove_prefix(units * encoding.unit_bytes);
  return line;
}

void check_lines(const InputFile& file, std::string_view rest, Encoding encoding) {
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    if (number > limits::kTextFileLines) {
      fail<InputError>("{}: has more than {} lines, which is the limit", file.name(), limits::kTextFileLines);
    }
    if (const std::string_view line = take_line(rest, encoding); line.size() > limits::kLineBytes) {
      fail<InputError>("{}:{}: has {} bytes, and the limit for a line is {}", file.name(), number, line.size(),
                       limits::kLineBytes);
    }
  }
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

void for_each_line(const InputFile& file, const std::string& expected, FunctionRef<void(const TextLine&)> use) {
  if (file.size() > 0) file.reject_wrong_file_type(expected);
  const std::string bytes = file.read_all(limits::kTextFileBytes);
  const Encoding encoding = encoding_of(bytes);
  std::string_view rest = without_filler(bytes, encoding);
  if (rest.empty() && bytes.starts_with('\0')) {
    fail<InputError>("{}: is {} bytes of zeros, as an interrupted copy leaves; expected {}. Copy it again", file.name(),
                     file.size(), expected);
  }
  if (encoding.find_either(rest, 0, 0) < rest.size()) {
    fail<InputError>("{}: is a binary file of {} bytes; expected {}, which is text", file.name(), file.size(),
                     expected);
  }
  check_lines(file, rest, encoding);
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest, encoding);
    const std::string converted = encoding.is_utf16() ? from_utf16(line, encoding) : "";
    const std::string_view stored = trim(encoding.is_utf16() ? converted : line);
    use({number, trim(as_utf8(stored)), stored});
  }
}

std::string without_utf16(std::string bytes) {
  if (const Encoding encoding = encoding_of(bytes); encoding.is_utf16()) return from_utf16(bytes, encoding);
  return bytes;
}

std::string as_utf8(std::string_view bytes) {
  if (std::ranges::all_of(bytes, is_ascii)) return std::string(bytes);
  // Windows-1252 is Latin-1 but for these.
  constexpr std::u32string_view kFrom128 = U"€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
  static_assert(kFrom128.size() == 32);
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const std::size_t length = utf8_length(bytes);
    const auto byte = static_cast<unsigned char>(bytes[0]);
    text += bytes.substr(0, length);
    if (length == 0) append_utf8(text, byte < 0xA0 ? kFrom128[byte - 0x80] : byte);
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

std::string with_plain_signs(std::string_view text) {
  std::string result(text);
  if (std::ranges::all_of(text, is_ascii)) return result;
  for (const std::string_view blank : kOddBlanks) result = replace_all(result, blank, " ");
  for (const char* dash : {"\u2010", "\u2011", "\u2013", "\u2212"}) result = replace_all(result, dash, "-");
  return replace_all(result, "\uFF0C", ",");
}

std::string_view trim(std::string_view text) {
  const auto is_blank = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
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

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != text.npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = text.find(separator); at != text.npos; at = text.find(separator)) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) result.append(&part == parts.data() ? "" : separator).append(part);
  return result;
}

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 60);
  while (length > 0 && length < text.size() && is_continuation(text[length])) --length;
  std::string shown(text.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("\"{}{}\"", shown, length < text.size() ? "..." : "");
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
