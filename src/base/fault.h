#pragma once

namespace nightglass {

/// Asked before each allocation of device memory and each device call: should it fail on purpose?
/// This lets tests reach every error path.
bool injected_fault();

/// Makes the `nth` question from now (1 is the next) answer yes, once. 0 turns that off.
/// Returns what was left of the previous count, so 0 if its fault happened.
long inject_fault(long nth);

}  // namespace nightglass
