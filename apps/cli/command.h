#pragma once

#include <string>
#include <vector>

namespace nightglass::cli {

/// The whole command. `arguments` leaves out the program's name.
/// Returns the exit status: 0, 1 for a failure, or 2 for wrong usage.
int run(const std::vector<std::string>& arguments);

}  // namespace nightglass::cli
