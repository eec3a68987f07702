// What is the same on every system.

#include "base/os.h"

#include <fmt/core.h>

#include <array>
#include <random>

#include "base/os_files.h"

namespace nightglass::os {

std::size_t ReadOnlyFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  std::size_t done = 0;
  for (std::size_t count = 1; count > 0 && done < out.size(); done += count) {
    count = read_some(out.subspan(done), offset + done);
  }
  return done;
}

std::string ReadOnlyFile::drain(std::size_t limit) const {
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const std::size_t count = read_some(std::as_writable_bytes(std::span(chunk)), std::nullopt)) {
    if (bytes.size() + count > limit) throw std::system_error(std::make_error_code(std::errc::file_too_large));
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

std::filesystem::path hidden_beside(const std::filesystem::path& path) {
  std::random_device random;  // processes in different containers share their ids
  return path.parent_path() / fmt::format(".nightglass-{:08x}{:08x}", random(), random());
}

void spin_pause() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace nightglass::os
