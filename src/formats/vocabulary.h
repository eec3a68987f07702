#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The sections and keys of Darknet's cfg files, with their defaults. Keys that only training reads are here too.
namespace nightglass::vocabulary {

/// The usual name of a section that we support, given that or an alias.
std::optional<std::string_view> section(std::string_view name);
/// Whether it is a section of some Darknet that we do not run.
bool is_unsupported_section(std::string_view name);
std::vector<std::string_view> sections();

/// Darknet's name for an activation, given that in any case or another framework's.
std::string usual_activation(std::string_view name);
/// For a name of another framework whose nearest in spelling would mislead. Empty for all others.
std::string_view why_activation_is_refused(std::string_view name);

/// None if `section` has no such key. Empty if the key has no default, or one that depends on other keys.
std::optional<std::string_view> default_value(std::string_view section, std::string_view key);
std::vector<std::string_view> keys(std::string_view section);

}  // namespace nightglass::vocabulary
