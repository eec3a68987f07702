#pragma once

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// String functions. None depends on the locale.
namespace nightglass {

/// Of ASCII letters only.
inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

inline bool is_digit(int c) {
  return c >= '0' && c <= '9';
}

inline bool is_alphanumeric(int c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

inline bool is_space(int c) {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

/// None unless all of `text` is a number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  return problem == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != text.npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

/// Keeps empty parts, so there is always one more part than there are separators.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = text.find(separator); at != text.npos; at = text.find(separator)) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  parts.push_back(text);
  return parts;
}

/// Of texts or numbers. fmt::join draws a false warning from GCC 12.
std::string join(const auto& parts, std::string_view separator) {
  std::string result;
  for (const auto& part : parts) result += fmt::format("{}{}", separator, part);
  return result.erase(0, separator.size());
}

/// "1 image", "2 boxes"
inline std::string count_of(std::size_t count, const std::string& noun) {
  const char* plural = noun.ends_with("s") || noun.ends_with("ch") || noun.ends_with("x") ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

}  // namespace nightglass
