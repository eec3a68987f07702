#include "base/address.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kAfterScheme = "://";
constexpr std::string_view kHidden = "***";

bool names_a_secret(const std::string& name) {
  constexpr std::array kParts{"pas"sv, "pw"sv, "token"sv, "secret"sv, "key"sv, "auth"sv, "sig"sv, "cred"sv};
  return std::ranges::any_of(kParts, [&](std::string_view part) { return name.find(part) != name.npos; });
}

/// Cameras take these in the path too, as in "/user=admin_password=1234_channel=1".
void hide_values(std::string& text) {
  for (std::size_t equals = text.find('='); equals != text.npos; equals = text.find('=', equals + 1)) {
    const std::size_t name = text.substr(0, equals).find_last_of("/?&;=") + 1;
    if (!names_a_secret(lower_case(text.substr(name, equals - name)))) continue;
    text.replace(equals + 1, text.find('&', equals) - equals - 1, kHidden);
  }
}

}  // namespace

bool is_address(std::string_view text) {
  const std::size_t end = text.find(kAfterScheme);
  const auto in_scheme = [](char c) { return is_alphanumeric(c) || c == '+' || c == '-'; };
  return end != text.npos && end > 1 && std::ranges::all_of(text.substr(0, end), in_scheme);
}

std::string without_passwords(std::string_view address) {
  const std::size_t scheme = address.find(kAfterScheme);
  if (scheme == address.npos) return std::string(address);
  std::string rest(address.substr(scheme + kAfterScheme.size()));
  // People do not escape what is in their passwords, so one may reach to the last '@'. A name alone may be a token.
  const std::size_t at = rest.rfind('@');
  const std::size_t colon = rest.find(':');
  if (at != rest.npos && (colon < at || rest.find('/') > at)) {
    const std::size_t start = colon < at ? colon + 1 : 0;
    // After a '=' it may as well be in the middle of a secret value.
    const bool in_doubt = rest.find('/') < at && rest.find('=') < at;
    rest.replace(start, in_doubt ? rest.npos : at - start, kHidden);
  }
  hide_values(rest);
  return std::string(address.substr(0, scheme + kAfterScheme.size())) + rest;
}

}  // namespace nightglass
