#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

// Files that several processes work on, or that are written over a long time. Failures throw std::system_error.
namespace nightglass::os {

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

/// A file that is written at its end. It is made if it does not exist.
class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path);
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  /// Removes it if it is empty.
  ~GrowingFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void append(std::span<const std::byte> bytes);
  void clear();
  /// Renames it once its bytes are on the disk.
  void move_to(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_;
};

}  // namespace nightglass::os
