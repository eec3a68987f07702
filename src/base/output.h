#pragma once

#include <cstddef>
#include <filesystem>
#include <set>
#include <span>
#include <string_view>

#include "base/os_files.h"

// Everything that the project writes for a user goes through this header, which holds three rules: an output is never
// an input, it appears whole or not at all, and of two processes that want a new name only one gets it.
namespace nightglass {

/// The files that a piece of work reads. While this lives, no output of the process replaces one, under any name.
class ProtectedInputs {
 public:
  ProtectedInputs();
  ProtectedInputs(std::initializer_list<std::filesystem::path> paths);
  ProtectedInputs(const ProtectedInputs&) = delete;
  ProtectedInputs& operator=(const ProtectedInputs&) = delete;
  ~ProtectedInputs();

  /// Passes over a path that leads to no file.
  void add(const std::filesystem::path& path);

  static bool contains(const std::filesystem::path& path);

 private:
  std::set<os::FileId> files_;
};

/// Throws ArgumentError if `output` is a protected input. Writing checks this too; call it to fail before long work.
void require_not_input(const std::filesystem::path& output);

/// A file that gets its name only when it is committed. Without that it leaves no trace. Failures throw OutputError.
class OutputFile {
 public:
  /// A link is followed, and a pipe or a device is written to directly. Calls `require_not_input`.
  explicit OutputFile(const std::filesystem::path& path);

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// Where the bytes are meanwhile, for a library that opens the file itself.
  const std::filesystem::path& temporary_path() const { return file_.path(); }

  /// Replaces any file of its name in one step, and takes over that file's permissions.
  void commit(os::Durability durability = os::Durability::killed_process);
  /// Takes a name in the same folder, unless something has it already. Then another can be tried.
  bool commit_as_new(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  os::NewFile file_;
};

/// An OutputFile in one call.
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes,
                os::Durability durability = os::Durability::killed_process);
inline void write_file(const std::filesystem::path& path, std::string_view text) {
  write_file(path, std::as_bytes(std::span(text)));
}

/// For a file that grows, and that runs and processes may share. Throws OutputError.
void append_to_log(const std::filesystem::path& path, std::string_view text);

/// With the folders on the way. Throws OutputError.
void make_folder(const std::filesystem::path& folder);

}  // namespace nightglass
