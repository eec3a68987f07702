#pragma once

// The two moments at which a process loses CUDA: a fork, and its exit.
namespace nightglass::cuda {

/// Whether CUDA was first touched in an ancestor of this process. Asking counts as touching it.
bool forked_since_first_use();

/// Makes exit wait for the CUDA calls in flight, before the runtime is torn down under them.
/// Call it once the runtime has started, since exit handlers run in reverse order.
void guard_exit();

/// Counts the thread as inside CUDA, unless the process is exiting.
[[nodiscard]] bool begin_call() noexcept;
void end_call() noexcept;

/// Gives an exiting process time to end, so that its other threads do not meet an error that nobody catches.
/// It returns in the end, in case the exit is waiting for this very thread.
void linger_during_exit();

}  // namespace nightglass::cuda
