#include "download/download.h"

#include <chrono>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "base/address.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/os_files.h"
#include "base/wrong_file_type.h"
#include "download/libraries.h"

namespace nightglass::download {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Why one address was no use. The next may be.
class AddressFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What is wrong with a copy of the file. Empty if nothing is.
std::string fault_of(const InputFile& copy, const RemoteFile& file) {
  if (copy.size() == 0) return "it is empty";
  if (file.bytes && copy.size() != *file.bytes) {
    return fmt::format("it has {} bytes; expected {}", copy.size(), *file.bytes);
  }
  if (file.algorithm.empty()) return "";
  const std::string found = checksum_of(copy, file.algorithm);
  if (found == file.checksum) return "";
  return fmt::format("its {} checksum is {}; expected {}", file.algorithm, found, file.checksum);
}

std::vector<std::string> addresses_of(const RemoteFile& file, const PullOptions& options) {
  std::string mirror = options.mirror.empty() ? os::environment("NIGHTGLASS_MIRROR").value_or("") : options.mirror;
  if (mirror.empty()) return file.addresses;
  if (!is_address(mirror)) {
    throw ArgumentError("the mirror is not an address; expected one that starts with https://, http:// or file://");
  }
  // A folder's path is pasted as it is.
  for (std::size_t space = mirror.find(' '); space != mirror.npos; space = mirror.find(' '))
    mirror.replace(space, 1, "%20");
  const std::size_t query = std::min(mirror.find('?'), mirror.size());
  return {mirror.insert(query, (mirror[query - 1] == '/' ? "" : "/") + file.name)};
}

/// Brings a partial file to its end.
class Download final : public Receiver {
 public:
  Download(const RemoteFile& file, os::GrowingFile& part, const PullOptions& options)
      : file_(file), part_(part), options_(options) {}

  /// Throws AddressFailure.
  void complete_from(const std::string& address) {
    for (bool is_last_try = false;; is_last_try = true) {
      is_pieced_ = part_.size() > 0;
      receive_all(address);
      const std::string fault = fault_of(InputFile::open(part_.path()), file_);
      if (fault.empty()) return tick(part_.size());
      part_.clear();
      // The earlier part may have been of another version of the file.
      if (!is_pieced_ || is_last_try) throw AddressFailure("sent the wrong file: " + fault);
    }
  }

  void take(std::string_view bytes, bool from_the_start) override {
    // A network that wants a login answers anything with its page. That must not cost what has come so far.
    if (const WrongFileType* wrong = from_the_start ? find_wrong_file_type(bytes) : nullptr) {
      fail<AddressFailure>("sent {} in its place", wrong->what);
    }
    if (from_the_start) {
      part_.clear();
      is_pieced_ = false;
    }
    if (const std::uint64_t most = file_.bytes.value_or(limits::kDownloadBytes); part_.size() + bytes.size() > most) {
      part_.clear();
      fail<AddressFailure>("sent the wrong file: it has more than the {} bytes expected", most);
    }
    part_.append(std::as_bytes(std::span(bytes)));
  }

  void tick(std::optional<std::uint64_t> total) override {
    if (options_.progress) options_.progress({file_.name, part_.size(), file_.bytes ? file_.bytes : total});
  }

 private:
  /// Goes on for as long as each few tries get further than any before.
  void receive_all(const std::string& address) {
    constexpr int kMostTriesInVain = 3;
    std::uint64_t furthest = part_.size();
    for (int in_vain = 0; part_.size() < file_.bytes.value_or(UINT64_MAX); is_pieced_ = true) {
      const auto [kind, reason] = transfer(address, part_.size(), *this);
      if (kind == Outcome::Kind::refused) throw AddressFailure(reason);
      const bool lacks_bytes = file_.bytes && part_.size() < *file_.bytes;
      if (kind == Outcome::Kind::complete || (kind == Outcome::Kind::unsure && !lacks_bytes)) return;
      in_vain = part_.size() > furthest ? 0 : in_vain + 1;
      furthest = std::max(furthest, part_.size());
      if (in_vain == kMostTriesInVain) throw AddressFailure(reason.empty() ? "the connection closed too soon" : reason);
      std::this_thread::sleep_for(in_vain * 250ms);
    }
  }

  const RemoteFile& file_;
  os::GrowingFile& part_;
  const PullOptions& options_;
  bool is_pieced_ = false;  // from more than one transfer
};

void download(const RemoteFile& file, const fs::path& part_path, const fs::path& path, const PullOptions& options) {
  const std::vector<std::string> addresses = addresses_of(file, options);
  os::GrowingFile part(part_path);
  std::string failures;
  for (const std::string& address : addresses) {
    try {
      Download(file, part, options).complete_from(address);
      return part.move_to(path);
    } catch (const AddressFailure& failure) {
      failures += fmt::format("\n  {}: {}", without_passwords(address), failure.what());
    }
  }
  const std::string kept =
      fmt::format("The {} bytes that came are kept, and the next try goes on from there. ", part.size());
  fail<InputError>(
      "{}: cannot be downloaded.{}\n{}Check the connection and https_proxy, set NIGHTGLASS_MIRROR to another place "
      "that "
      "has the file, or put it at {} yourself",
      file.name, failures, part.size() > 0 ? kept : "", path.string());
}

}  // namespace

bool is_sound(const fs::path& path, const RemoteFile& file, Check check) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(path, absent);
  if (absent || size == 0 || size != file.bytes.value_or(size)) return false;
  return check == Check::size || fault_of(InputFile::open(path), file).empty();
}

void fetch(const RemoteFile& file, const fs::path& path, Check check, const PullOptions& options) {
  if (is_sound(path, file, check)) return;
  const fs::path folder = path.parent_path();
  const fs::path part = folder / (file.name + ".part");
  try {
    fs::create_directories(folder);
    const os::FileLock lock(folder / ".lock");
    while (!lock.try_lock()) {
      // Someone else is at it, and their progress is ours.
      std::error_code absent;
      const std::uintmax_t done = fs::file_size(part, absent);
      if (options.progress) options.progress({file.name, absent ? 0 : done, file.bytes});
      std::this_thread::sleep_for(100ms);
    }
    if (!is_sound(path, file, check)) download(file, part, path, options);
  } catch (const std::system_error& error) {
    fail<OutputError>("{}: cannot be written: {}. NIGHTGLASS_CACHE chooses another folder for downloads", path.string(),
                      error.code().message());
  }
}

}  // namespace nightglass::download
