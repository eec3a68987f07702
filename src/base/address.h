#pragma once

#include <string>
#include <string_view>

namespace nightglass {

/// Whether the text starts with a scheme, as "rtsp://camera/live" does.
bool is_address(std::string_view text);

/// Puts "***" for an address's password, and for values with names such as `token`. Other text stays as it is.
std::string without_passwords(std::string_view address);

}  // namespace nightglass
