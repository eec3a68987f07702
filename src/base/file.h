#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/os.h"

namespace nightglass {

/// A file on disk, or one compiled into the library. Copies share it, and any thread may read.
class InputFile {
 public:
  /// Throws InputError with the path and the reason. A pipe is read to its end at once.
  static InputFile open(const std::filesystem::path& path);
  /// `bytes` must outlive every copy.
  static InputFile from_memory(std::string name, std::span<const std::byte> bytes);

  /// What messages call it.
  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  /// Fills `out`, or throws InputError.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Up to `most` bytes from `offset` on, as far as the file goes.
  std::string slice(std::uint64_t offset, std::uint64_t most) const;
  std::string head(std::uint64_t most) const { return slice(0, most); }
  /// Goes through the whole file, a megabyte at a time.
  void for_each_piece(FunctionRef<void(std::span<const std::byte>)> use) const;
  /// Throws InputError if the file has more than `limit` bytes.
  std::string read_all(std::uint64_t limit) const;
  /// The same as a file in memory, which later changes on disk do not reach.
  InputFile snapshot(std::uint64_t limit) const;

  /// Throws an InputError if the file is empty or a WrongFileType. `expected` is what was wanted: "a weights file".
  void reject_wrong_file_type(const std::string& expected) const;

 private:
  InputFile() = default;
  static InputFile holding(std::string name, std::string bytes);

  std::string name_;
  std::uint64_t size_ = 0;
  bool is_pipe_ = false;
  std::shared_ptr<const os::ReadOnlyFile> file_;
  std::shared_ptr<const std::string> drained_;
  std::span<const std::byte> memory_;
};

/// Whether anything of that name exists. It never throws.
inline bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// All of an ordinary file of up to 1 GiB, or none if there is no such file. Throws InputError.
std::optional<std::string> read_if_present(const std::filesystem::path& path);

}  // namespace nightglass
