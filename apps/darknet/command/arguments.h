#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "command/commands.h"

// The operands and flags that the darknet command knows, and the option that each sets.
namespace nightglass::compat {

/// A flag that is known, and that has nothing to act on here.
struct Ignored {
  bool has_value = false;
  std::string_view why{};  ///< Empty if Darknet would do no more with it.
};

using Target = std::variant<bool Options::*, int Options::*, float Options::*, std::string Options::*,
                            std::vector<int> Options::*, Ignored>;

struct Argument {
  std::string_view name;
  Target target;
};

/// `name` must be that of one, such as "CFG".
const Argument& operand_named(std::string_view name);

void set_option(Options& options, const Argument& argument, const std::string& value);

/// With their values. Of two that set the same option, the one that wins comes later.
using Flags = std::map<const Argument*, std::string>;

/// Flags may stand anywhere. They are taken out before the other words are counted.
Flags take_flags(std::vector<std::string>& words);

}  // namespace nightglass::compat
