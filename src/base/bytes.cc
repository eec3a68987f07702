
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "nightglass/system.h"

namespace nightglass {

std::size_t parse_bytes(std::string_view text) {
  std::string plain = lower_case(text);
  std::erase_if(plain, [](unsigned char c) { return c <= ' '; });
  double amount = 0;
  const auto [unit_start, problem] = std::from_chars(plain.data(), plain.data() + plain.size(), amount);
  std::string_view unit(unit_start);
  if (const auto power = std::string_view("kmgt").find(unit.substr(0, 1)); !unit.empty() && power != unit.npos) {
    amount = std::ldexp(amount, 10 * static_cast<int>(power + 1));
    unit.remove_prefix(unit.substr(1) == "i" || unit.substr(1) == "ib" ? 2 : 1);
  }
  constexpr double kLargest = 0x1p62;
  if (problem != std::errc() || !(unit.empty() || unit == "b") || !(amount >= 1 && amount <= kLargest)) {
    fail<ArgumentError>("\"{}\" is not an amount of memory; expected a positive number and a unit, as in 512M or 2G",
                        text);
  }
  return static_cast<std::size_t>(amount);
}

}  // namespace nightglass
