#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

// Writing files, also beside other processes. Failures throw std::system_error.
namespace nightglass::os {

/// What all names of one file share.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t number = 0;
  std::int64_t birth_time = 0;  ///< Where a new file may get the number of a deleted one.

  auto operator<=>(const FileId&) const = default;
};

/// With links followed. None unless it is an ordinary file.
std::optional<FileId> file_id(const std::filesystem::path& path);

/// An unused name in the same folder, so that a rename from it is atomic.
std::filesystem::path hidden_beside(const std::filesystem::path& path);

/// What a replaced file must survive whole.
enum class Durability : std::uint8_t { killed_process, power_cut };

/// What is behind an OutputFile: a hidden file beside `target`, or `target` itself if that is a pipe or a device.
class NewFile {
 public:
  explicit NewFile(const std::filesystem::path& target);
  /// Appends to `partial`, which stays if it is not renamed, so that a later run can go on.
  NewFile(std::filesystem::path target, std::filesystem::path partial);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  const std::filesystem::path& path() const { return path_; }
  void append(std::span<const std::byte> bytes) const;
  /// Renames it to the target.
  void replace(Durability durability);
  /// Renames it, unless the name is taken.
  bool take_name(const std::filesystem::path& name);

 private:
  enum class Kind : std::uint8_t { nameless, hidden, kept, final };

  std::filesystem::path target_;
  std::filesystem::path path_;
  int descriptor_ = -1;
  Kind kind_ = Kind::final;
};

/// Makes an empty file, unless the name is taken. For a recording, which must be there while it grows.
bool claim_name(const std::filesystem::path& path);

/// Keeps other processes and threads out. The system releases it if its holder dies. The file is made, and stays.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool try_lock() const;

 private:
  int descriptor_;
};

}  // namespace nightglass::os
