#pragma once

#include <string>
#include <vector>

// What tells the processes of one job apart.
namespace nightglass::os {

std::string host_name();
/// The numbers of the cores that this process is bound to. Empty if the system does not say.
std::vector<int> allowed_cores();

}  // namespace nightglass::os
