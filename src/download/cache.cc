#include "download/cache.h"

#include <chrono>
#include <fstream>
#include <system_error>
#include <thread>

#include "base/address.h"
#include "base/errors.h"
#include "base/os_files.h"
#include "download/download.h"

namespace nightglass::download {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Without a checksum, only its addresses tell one version from the next.
std::string version_of(const RemoteFile& file) {
  std::string version = file.checksum;
  for (const std::string& address : file.addresses) version += file.checksum.empty() ? without_passwords(address) : "";
  return version;
}

fs::path receipt_of(const fs::path& path) {
  return path.parent_path() / ".receipts" / path.filename();
}

/// Fails silently, since a cache that is read-only still works.
void write_receipt(const fs::path& path, const RemoteFile& file) {
  std::error_code ignored;
  fs::create_directory(receipt_of(path).parent_path(), ignored);
  std::ofstream(receipt_of(path)) << version_of(file);
}

/// It may be a file that the user put here or edited.
void move_aside(const fs::path& path) {
  if (fs::exists(path)) {
    const fs::path first = path.parent_path() / "replaced" / path.filename();
    fs::create_directory(first.parent_path());
    fs::path name = first;
    for (int number = 2; fs::exists(name); ++number) name = fmt::format("{}.{}", first.string(), number);
    fs::rename(path, name);
  }
  fs::remove(receipt_of(path));
}

/// Calls `change` with the folder's lock. Whoever holds that keeps touching its file, to show that it is still working.
template <class Waiting, class Change>
void change_folder(const fs::path& folder, const Waiting& waiting, const Change& change) try {
  constexpr auto kPause = 100ms;
  constexpr auto kTimeout = 30s;
  fs::create_directories(folder);
  const fs::path path = folder / ".lock";
  const os::FileLock lock(path);
  fs::file_time_type touched;
  for (auto silence = 0ms; !lock.try_lock(); std::this_thread::sleep_for(kPause)) {
    const fs::file_time_type before = std::exchange(touched, fs::last_write_time(path));
    silence = touched == before ? silence + kPause : 0ms;
    if (silence > kTimeout) {
      fail<OutputError>("{}: is locked by a download that has stood still for {} s. Resume or end that process",
                        folder.string(), kTimeout.count());
    }
    waiting();
  }
  change([&] {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  });
} catch (const std::system_error& error) {
  fail<OutputError>("{}: cannot be written: {}. NIGHTGLASS_CACHE chooses another folder for downloads", folder.string(),
                    error.code().message());
}

}  // namespace

bool is_cached(const fs::path& path, const RemoteFile& file, Check check) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(path, absent);
  if (absent || size == 0 || size != file.bytes.value_or(size)) return false;
  std::string receipt;
  std::getline(std::ifstream(receipt_of(path)), receipt);
  const bool is_current = receipt == version_of(file);
  if (is_current && check == Check::receipt) return true;
  if (!is_current && !receipt.empty() && file.checksum.empty()) return false;
  try {
    if (!find_mismatch(InputFile::open(path), file).empty()) return false;
  } catch (const Error&) {  // without OpenSSL, a file that was put here by hand still loads
    if (check == Check::checksum) throw;
    return receipt.empty();
  }
  if (!is_current) write_receipt(path, file);
  return true;
}

void fetch(const RemoteFile& file, const fs::path& path, Check check, const PullOptions& options) {
  if (is_cached(path, file, check)) return;
  const fs::path part = path.string() + ".part";
  const auto report = [&](const PullProgress& progress) {
    if (options.progress) options.progress(progress);
  };
  const auto report_the_holder = [&] {
    std::error_code absent;
    const std::uintmax_t done = fs::file_size(part, absent);
    report({file.name, absent ? 0 : done, file.bytes});
  };
  change_folder(path.parent_path(), report_the_holder, [&](const auto& touch_lock) {
    if (is_cached(path, file, check)) return;
    // If the download fails, the user may put the file here, and no checksum could then overrule the old receipt.
    if (file.checksum.empty()) move_aside(path);
    os::NewFile growing(path, part);
    download(file, growing, path, {options.mirror, [&](const PullProgress& progress) {
                                     touch_lock();
                                     report(progress);
                                   }});
    move_aside(path);
    growing.replace(os::Durability::power_cut);
    write_receipt(path, file);
  });
}

void move_unlisted_aside(const Entry& entry, const fs::path& folder) {
  std::error_code absent;
  for (const fs::directory_entry& receipt : fs::directory_iterator(folder / ".receipts", absent)) {
    const fs::path name = receipt.path().filename();
    const auto is = [&](const std::optional<RemoteFile>& file) { return file && file->name == name; };
    if (is(entry.cfg) || is(entry.names) || is(entry.weights)) continue;
    change_folder(folder, [] {}, [&](const auto& /*touch_lock*/) { move_aside(folder / name); });
  }
}

}  // namespace nightglass::download
