#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "console.h"
#include "nightglass/model_info.h"
#include "nightglass/problem.h"

// The text that several commands print.
namespace nightglass::compat {

/// On standard error. Where the engine's message names a flag of `nightglass`, this command's flag is put in.
void report(std::string_view heading, std::string message);
void report(std::span<const Problem> problems);
void warn(std::string message);

void print_layers(const ModelInfo& model);
/// " Detection layer: 121 - type = 28 " for each head.
std::string head_lines(const ModelInfo& model);

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace nightglass::compat
