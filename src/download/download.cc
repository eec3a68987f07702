#include "download/download.h"

#include <chrono>
#include <stdexcept>
#include <thread>

#include "base/address.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/strings.h"
#include "base/wrong_file_type.h"
#include "download/transfer.h"

namespace nightglass::download {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Why one address was no use. The next may be.
class AddressFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::vector<std::string> addresses_of(const RemoteFile& file, const PullOptions& options) {
  std::string mirror = options.mirror.empty() ? os::environment("NIGHTGLASS_MIRROR").value_or("") : options.mirror;
  if (mirror.empty()) return file.addresses;
  if (!is_address(mirror)) {
    throw ArgumentError("the mirror is not an address; expected one that starts with https://, http:// or file://");
  }
  mirror = replace_all(mirror, " ", "%20");  // a folder's path is pasted as it is
  const std::size_t query = std::min(mirror.find('?'), mirror.size());
  return {mirror.insert(query, (mirror[query - 1] == '/' ? "" : "/") + file.name)};
}

/// Brings a partial file to its end.
class Download final : public Receiver {
 public:
  Download(const RemoteFile& file, const os::NewFile& part, const PullOptions& options)
      : file_(file), part_(part), options_(options) {}

  /// Throws AddressFailure.
  void complete_from(const std::string& address) {
    for (bool is_last_try = false;; is_last_try = true) {
      receive_all(address);
      const std::string mismatch = find_mismatch(InputFile::open(part_.path()), file_);
      if (mismatch.empty()) return tick(size());
      clear();
      // The earlier part may have been of another version of the file.
      if (!is_resumed_ || is_last_try) throw AddressFailure("sent the wrong file: " + mismatch);
    }
  }

  void take(std::string_view bytes, bool from_the_start) override {
    // A network that wants a login answers anything with its page. That must not cost what has come so far.
    if (const WrongFileType* wrong = from_the_start ? find_wrong_file_type(bytes) : nullptr) {
      fail<AddressFailure>("sent {} in its place", wrong->what);
    }
    if (from_the_start) {
      clear();
      is_resumed_ = false;
    }
    if (const std::uint64_t most = file_.bytes.value_or(limits::kDownloadBytes); size() + bytes.size() > most) {
      clear();
      fail<AddressFailure>("sent the wrong file: it has more than the {} bytes expected", most);
    }
    part_.append(std::as_bytes(std::span(bytes)));
  }

  void tick(std::optional<std::uint64_t> total) override {
    options_.progress({file_.name, size(), file_.bytes ? file_.bytes : total});
  }

 private:
  std::uint64_t size() const { return fs::file_size(part_.path()); }
  void clear() const { fs::resize_file(part_.path(), 0); }

  /// A checksum catches pieces that do not belong together. Without one, the server must say that they do.
  Outcome receive_more(const std::string& address) {
    const bool is_checked = !file_.checksum.empty();
    if (!is_checked && version_.empty()) clear();
    const std::uint64_t offset = size();
    is_resumed_ = offset > 0;
    if (offset >= file_.bytes.value_or(UINT64_MAX)) return {Outcome::Kind::complete};
    Outcome outcome = transfer(address, offset, *this);
    if (!is_resumed_) version_ = outcome.version;
    const bool has_answered = size() > offset || outcome.kind == Outcome::Kind::complete;
    if (is_checked || !has_answered || outcome.version == version_) return outcome;
    clear();
    return {Outcome::Kind::interrupted, "the file keeps changing on the server"};
  }

  /// Goes on for as long as each few tries get further than any before.
  void receive_all(const std::string& address) {
    constexpr int kMostFailures = 3;
    std::uint64_t furthest = size();
    for (int failures = 0;;) {
      const auto [kind, reason, version] = receive_more(address);
      if (kind == Outcome::Kind::refused) throw AddressFailure(reason);
      const bool lacks_bytes = file_.bytes && size() < *file_.bytes;
      if (kind == Outcome::Kind::complete || (kind == Outcome::Kind::unknown_length && !lacks_bytes)) return;
      failures = size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, size());
      if (failures == kMostFailures) throw AddressFailure(reason.empty() ? "the connection closed too soon" : reason);
      std::this_thread::sleep_for(failures * 250ms);
    }
  }

  const RemoteFile& file_;
  const os::NewFile& part_;
  const PullOptions& options_;
  bool is_resumed_ = false;  // from more than one transfer
  std::string version_;      // of the bytes in the part
};

}  // namespace

std::string find_mismatch(const InputFile& copy, const RemoteFile& file) {
  if (copy.size() == 0) return "it is empty";
  if (file.bytes && copy.size() != *file.bytes) {
    return fmt::format("it has {} bytes; expected {}", copy.size(), *file.bytes);
  }
  if (file.algorithm.empty()) return "";
  const std::string found = checksum_of(copy, file.algorithm);
  if (found == file.checksum) return "";
  return fmt::format("its {} checksum is {}; expected {}", file.algorithm, found, file.checksum);
}

void download(const RemoteFile& file, const os::NewFile& part, const fs::path& destination,
              const PullOptions& options) {
  std::string failures;
  for (const std::string& address : addresses_of(file, options)) {
    try {
      return Download(file, part, options).complete_from(address);
    } catch (const AddressFailure& failure) {
      failures += fmt::format("\n  {}: {}", without_passwords(address), failure.what());
    }
  }
  const std::uint64_t useful = file.checksum.empty() ? 0 : fs::file_size(part.path());
  if (useful == 0) fs::remove(part.path());
  const std::string kept =
      fmt::format("The {} bytes that came are kept, and the next try goes on from there. ", useful);
  fail<InputError>(
      "{}: cannot be downloaded.{}\n{}Check the connection and https_proxy, set NIGHTGLASS_MIRROR to another place "
      "that has the file, or put it at {} yourself",
      file.name, failures, useful > 0 ? kept : "", destination.string());
}

}  // namespace nightglass::download
