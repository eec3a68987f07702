#include "train/prepared_files.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/output.h"
#include "base/strings.h"
#include "formats/model_files.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// The record's first line. Each further one is a checksum, in decimal.
constexpr std::string_view kRecordHeading = "nightglass prepared files 1";

std::uint64_t checksum_of(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)));
}

/// Of a file's name together with its bytes, or a link's with its target.
std::uint64_t checksum_in_folder(const fs::path& folder, const fs::path& name) {
  const fs::path path = folder / name;
  const std::uint64_t content =
      fs::is_symlink(path) ? checksum_of(fs::read_symlink(path).string()) : file_checksum(InputFile::open(path));
  return checksum_of(fmt::format("{} {}", name.generic_string(), content));
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

fs::path PreparedFiles::record() const {
  return folder_ / fmt::format(".{}.prepared", kPreparedName);
}

std::set<std::uint64_t> PreparedFiles::recorded_checksums() const {
  std::set<std::uint64_t> recorded;
  const std::string text = read_if_present(record()).value_or("");
  if (!text.starts_with(kRecordHeading)) return recorded;
  for (const std::string_view line : split(text, '\n')) {
    if (const std::optional<std::uint64_t> number = parse_number<std::uint64_t>(line)) recorded.insert(*number);
  }
  return recorded;
}

std::vector<fs::path> PreparedFiles::foreign_files() const try {
  const std::set<std::uint64_t> recorded = recorded_checksums();
  std::vector<fs::path> foreign;
  for (const File& file : files_) {
    const fs::path path = folder_ / file.name;
    if (!is_taken(path)) continue;
    if (!fs::is_symlink(path)) require_not_input(path);
    if (!fs::is_symlink(path) && !fs::is_regular_file(path)) {
      foreign.push_back(path);
      continue;
    }
    if (recorded.contains(checksum_in_folder(folder_, file.name))) continue;
    // A call that was killed has left no record.
    const bool is_as_wanted = fs::is_symlink(path)
                                  ? fs::read_symlink(path) == file.target
                                  : file.target.empty() && file_checksum(InputFile::open(path)) ==
                                                               checksum_of(file.make ? file.make() : file.bytes);
    if (!is_as_wanted) foreign.push_back(path);
  }
  return foreign;
} catch (const fs::filesystem_error& error) {
  fail<OutputError>("{}: cannot be examined: {}", error.path1().string(), error.code().message());
}

void PreparedFiles::write(const File& file) const {
  const fs::path path = folder_ / file.name;
  // Writing would follow the link, into the dataset.
  if (fs::is_symlink(path) || !file.target.empty()) fs::remove(path);
  if (file.target.empty()) return write_file(path, file.make ? file.make() : file.bytes);
  std::error_code no_links;
  fs::create_symlink(file.target, path, no_links);
  if (!no_links) return;
  OutputFile copy(path);
  InputFile::open(file.target).for_each_piece([&](std::span<const std::byte> piece) { copy.append(piece); });
  copy.commit();
}

void PreparedFiles::write() const try {
  std::set<fs::path> folders;
  for (const File& file : files_) folders.insert((folder_ / file.name).parent_path());
  for (const fs::path& folder : folders) make_folder(folder);
  std::vector<std::uint64_t> checksums(files_.size());
  for_each_index(files_.size(), threads_, {}, [&](std::size_t i) {
    write(files_[i]);
    checksums[i] = checksum_in_folder(folder_, files_[i].name);
  });
  // The files of an earlier call that were not in the way are still there, and still ours.
  std::set<std::uint64_t> recorded = recorded_checksums();
  recorded.insert(checksums.begin(), checksums.end());
  write_file(record(), fmt::format("{}\n{}\n", kRecordHeading, join(recorded, "\n")));
} catch (const fs::filesystem_error& error) {
  fail<OutputError>("{}: cannot be written: {}", error.path1().string(), error.code().message());
}

std::vector<fs::path> PreparedFiles::update() && {
  const auto is_input = [&](const File& file) {
    std::error_code ignored;
    return !fs::is_symlink(folder_ / file.name, ignored) && ProtectedInputs::contains(folder_ / file.name);
  };
  if (std::ranges::any_of(files_, is_input)) return {};
  std::vector<fs::path> foreign = foreign_files();
  std::ranges::sort(foreign);
  std::erase_if(files_, [&](const File& file) { return std::ranges::binary_search(foreign, folder_ / file.name); });
  write();
  return foreign;
}

}  // namespace nightglass
