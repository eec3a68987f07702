#pragma once

#include <filesystem>
#include <string_view>

#include "base/file.h"
#include "base/function_ref.h"

namespace nightglass::fuzz {

/// Each fuzzer defines this.
void test_one(std::string_view bytes);

/// Runs a parser, which may refuse its input or run out of memory. Any other exception is a finding, and so is a
/// refusal that does not name `file`.
void attempt(std::string_view file, FunctionRef<void()> parse);

/// A finding unless it holds.
void require(bool holds, const char* what);

InputFile in_memory(const char* name, std::string_view bytes);
/// Writes into the working folder, which is the fuzzer's own.
std::filesystem::path on_disk(const char* name, std::string_view bytes);

}  // namespace nightglass::fuzz
