#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "formats/problems.h"

namespace nightglass {

/// The files that `prepare` puts into a folder. The folder keeps a record of their checksums, so that a later call can
/// tell them from files that someone has edited or put there.
class PreparedFiles {
 public:
  /// For a file that is too large to hold with all the others. Any thread may call it.
  using Maker = std::function<std::string()>;

  PreparedFiles(std::filesystem::path folder, int threads) : folder_(std::move(folder)), threads_(threads) {}

  // `name` is relative to the folder.
  void add(std::filesystem::path name, std::string bytes) { files_.push_back({std::move(name), std::move(bytes)}); }
  void add_made(std::filesystem::path name, Maker make) { files_.push_back({std::move(name), "", std::move(make)}); }
  /// A symbolic link, or a copy where the file system has none.
  void add_link(std::filesystem::path name, std::filesystem::path target) {
    files_.push_back({std::move(name), "", {}, std::move(target)});
  }

  /// The files that are in the way, and that are not as an earlier call left them. Throws ArgumentError if one that is
  /// in the way is an input.
  std::vector<std::filesystem::path> foreign_files() const;
  /// Replaces all that is in the way. Throws OutputError.
  void write() const;
  /// As `write`, but leaves the foreign files as they are, and returns them. Does nothing if an input is in the way.
  std::vector<std::filesystem::path> update() &&;

 private:
  struct File {
    std::filesystem::path name;
    std::string bytes{};
    Maker make{};
    std::filesystem::path target{};
  };

  std::filesystem::path record() const;
  std::set<std::uint64_t> recorded_checksums() const;
  void write(const File& file) const;

  std::filesystem::path folder_;
  int threads_;
  std::vector<File> files_;
};

}  // namespace nightglass
