#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/strings.h"

// Results go to standard output, and everything else to standard error. Each call writes in one piece.
namespace nightglass::cli {

/// The bytes of the first character of `text`, or 0 if that is a control character or is not UTF-8.
std::size_t printable_length(std::string_view text);

/// Spells out control characters and bytes that are not UTF-8, as in \x1b, so that no name can steer a terminal.
std::string printable(std::string_view text);

/// Writes to standard output at once. Throws OutputError.
void print(std::string_view text);

/// Writes a message and a line end to standard error.
void note(std::string_view message);

/// Writes the program's own text to standard error, as it is.
void note_verbatim(std::string_view text);

/// From now on, the three calls above append to this file. An empty path brings the console back. A note that cannot
/// be written there goes to standard error.
void log_to(const std::filesystem::path& file);
bool is_logging();

/// A bar on standard error if that is a terminal, and nothing otherwise.
class ProgressBar {
 public:
  /// `done` were done before, and do not count for the rate.
  explicit ProgressBar(std::size_t total, std::size_t done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { hide(); }

  /// Makes way for other text, until the next step.
  void hide();
  void step() { show(done_ + 1); }
  void show(std::size_t done, std::string_view remark = "");
  double seconds() const;

 private:
  std::size_t total_;
  std::size_t first_;
  std::size_t done_;
  bool enabled_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace nightglass::cli
