#include "console.h"

#include <fmt/core.h>
#include <utf8.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>

#include "base/os_program.h"
#include "base/output.h"
#include "nightglass/error.h"

namespace nightglass::cli {
namespace {

struct ConsoleLog {
  std::mutex mutex;
  std::filesystem::path file;
};

/// It is never destroyed, because threads may still print at exit.
ConsoleLog& console_log() {
  static auto* const kLog = new ConsoleLog;
  return *kLog;
}

std::filesystem::path log_file() {
  const std::scoped_lock lock(console_log().mutex);
  return console_log().file;
}

}  // namespace

std::size_t printable_length(std::string_view text) {
  const std::string_view start = text.substr(0, 4);
  if (utf8::find_invalid(start) == 0) return 0;
  const auto* next = start.data();
  const char32_t character = utf8::unchecked::next(next);
  const bool is_control = character < ' ' || (character >= 0x7f && character < 0xa0);
  return is_control ? 0 : next - start.data();
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (const std::size_t length = printable_length(text); length > 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return result;
}

void print(std::string_view text) {
  if (const std::filesystem::path file = log_file(); !file.empty()) return append_to_log(file, text);
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw OutputError("standard output cannot be written: " + std::generic_category().message(errno));
  }
}

void note(std::string_view message) {
  std::string lines;
  for (const std::string_view line : split(message, '\n')) lines += printable(line) + "\n";
  note_verbatim(lines);
}

void note_verbatim(std::string_view text) {
  const auto to_console = [&] { std::fwrite(text.data(), 1, text.size(), stderr); };
  const std::filesystem::path file = log_file();
  if (file.empty()) return to_console();
  try {
    append_to_log(file, text);
  } catch (const Error&) {
    to_console();
  }
}

void log_to(const std::filesystem::path& file) {
  const std::scoped_lock lock(console_log().mutex);
  console_log().file = file.empty() ? file : std::filesystem::absolute(file);
}

bool is_logging() {
  return !log_file().empty();
}

ProgressBar::ProgressBar(std::size_t total, std::size_t done)
    : total_(total), first_(done), done_(done), enabled_(total > 1 && os::standard_error_is_terminal()) {}

void ProgressBar::hide() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
  visible_ = false;
}

void ProgressBar::show(std::size_t done, std::string_view remark) {
  done_ = done;
  if (!enabled_) return;
  constexpr std::size_t kColumns = 24;
  const double rate = static_cast<double>(done_ - first_) / seconds();
  const auto left = static_cast<long>(static_cast<double>(total_ - done_) / rate);
  const std::string bar =
      fmt::format("\r[{:<{}}] {}/{}  {:.1f}/s  {}:{:02} left  {}\x1b[K", std::string(kColumns * done_ / total_, '='),
                  kColumns, done_, total_, rate, left / 60, left % 60, remark);
  std::fputs(bar.c_str(), stderr);
  visible_ = true;
}

double ProgressBar::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace nightglass::cli
