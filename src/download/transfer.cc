#include "download/transfer.h"

#define CURL_DISABLE_DEPRECATION
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/strings.h"
#include "nightglass/pull.h"

namespace nightglass {
namespace download {
namespace {

struct Curl {
  os::SharedLibrary library{"curl", 4};
  NIGHTGLASS_FUNCTION(curl_easy_cleanup);
  NIGHTGLASS_FUNCTION(curl_easy_getinfo);
  NIGHTGLASS_FUNCTION(curl_easy_init);
  NIGHTGLASS_FUNCTION(curl_easy_perform);
  NIGHTGLASS_FUNCTION(curl_easy_setopt);
  NIGHTGLASS_FUNCTION(curl_easy_strerror);
  NIGHTGLASS_FUNCTION(curl_global_init);
  NIGHTGLASS_FUNCTION(curl_version_info);
  const curl_version_info_data& version = *curl_version_info(CURLVERSION_NOW);

  Curl() {
    // From that version on, a redirect cannot lead to any protocol but HTTP's and FTP's.
    constexpr unsigned kOldest = 0x074102;
    if (version.version_num < kOldest) fail<std::runtime_error>("it is {}; expected 7.65.2 or later", version.version);
    if (const CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT)) throw std::runtime_error(curl_easy_strerror(code));
  }
};

struct Crypto {
  os::SharedLibrary library{"crypto", OPENSSL_SHLIB_VERSION};
  NIGHTGLASS_FUNCTION(EVP_DigestFinal_ex);
  NIGHTGLASS_FUNCTION(EVP_DigestInit_ex);
  NIGHTGLASS_FUNCTION(EVP_DigestUpdate);
  NIGHTGLASS_FUNCTION(EVP_get_digestbyname);
  NIGHTGLASS_FUNCTION(EVP_MD_CTX_free);
  NIGHTGLASS_FUNCTION(EVP_MD_CTX_new);
};

template <class Library>
const Library& loaded(const char* name, const char* package) try {
  static const Library kLibrary;
  return kLibrary;
} catch (const std::runtime_error& reason) {
  fail<Error>("downloads need {}, which cannot be loaded: {}. Install it (on Debian: apt install {})", name,
              reason.what(), package);
}

const Curl& curl() {
  return loaded<Curl>("libcurl", "libcurl4");
}

const Crypto& crypto() {
  return loaded<Crypto>("OpenSSL", "libssl3");
}

class Transfer {
 public:
  Transfer(const std::string& address, std::uint64_t offset, Receiver& receiver)
      : offset_(offset), receiver_(receiver) {
    if (!handle_) throw std::bad_alloc();
    constexpr long kTimeoutSeconds = 30;
    set(CURLOPT_URL, address.c_str());
    set(CURLOPT_USERAGENT, "nightglass");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    if (lower_case(address).starts_with("https:")) set(CURLOPT_REDIR_PROTOCOLS, long{CURLPROTO_HTTPS});
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kTimeoutSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kTimeoutSeconds);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &on_bytes);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &on_progress);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    if (offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
    // For networks that inspect TLS. libcurl leaves these variables to its callers.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
      if (const auto bundle = os::environment(variable)) set(CURLOPT_CAINFO, bundle->c_str());
    }
  }

  Outcome run() {
    using enum Outcome::Kind;
    const CURLcode code = curl().curl_easy_perform(handle_.get());
    if (failure_) std::rethrow_exception(failure_);
    const bool leads_nowhere = code == CURLE_OK && status() / 100 == 3;
    if (code == CURLE_HTTP_RETURNED_ERROR || leads_nowhere) {
      constexpr long kPastTheEnd = 416;
      if (status() == kPastTheEnd) return {complete};
      const bool is_transient = status() >= 500 || status() == 408 || status() == 429;
      return {is_transient ? interrupted : refused, fmt::format("the server answered with status {}", status())};
    }
    if (code == CURLE_OK) return {length() >= 0 ? complete : unknown_length, "", version_};
    if (code == CURLE_BAD_DOWNLOAD_RESUME) return {complete};
    constexpr std::array kTransient{CURLE_PARTIAL_FILE, CURLE_RECV_ERROR, CURLE_SEND_ERROR,  CURLE_OPERATION_TIMEDOUT,
                                    CURLE_GOT_NOTHING,  CURLE_HTTP2,      CURLE_HTTP2_STREAM};
    // The longer message may quote a proxy's address, with its password.
    const std::string_view message = message_.data();
    const bool is_fit = !message.empty() && message.find('@') == message.npos;
    return {std::ranges::count(kTransient, code) > 0 ? interrupted : refused,
            is_fit ? message_.data() : curl().curl_easy_strerror(code), version_};
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    if (curl().curl_easy_setopt(handle_.get(), option, value) == CURLE_OUT_OF_MEMORY) throw std::bad_alloc();
  }

  template <class Value>
  Value get(CURLINFO what) const {
    Value value = -1;
    curl().curl_easy_getinfo(handle_.get(), what, &value);
    return value;
  }

  long status() const { return get<long>(CURLINFO_RESPONSE_CODE); }
  curl_off_t length() const { return get<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T); }

  /// No exception may cross libcurl.
  template <class Body>
  bool attempt(const Body& body) noexcept {
    try {
      if (!failure_) body();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return !failure_;
  }

  static std::size_t on_header(char* bytes, std::size_t /*one*/, std::size_t count, void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    const auto note = [&] {
      const std::string line = lower_case({bytes, count});
      if (line.starts_with("http/")) self.version_.clear();  // what came before was a redirect
      if (line.starts_with("etag:") || line.starts_with("last-modified:")) self.version_.append(bytes, count);
    };
    return self.attempt(note) ? count : 0;
  }

  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t count, void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    const bool is_first = !std::exchange(self.has_begun_, true);
    if (is_first && self.status() == 200) self.offset_ = 0;
    return self.attempt([&] { self.receiver_.take({bytes, count}, is_first && self.offset_ == 0); }) ? count : 0;
  }

  static int on_progress(void* transfer, curl_off_t length, curl_off_t /*received*/, curl_off_t /*to_send*/,
                         curl_off_t /*sent*/) {
    auto& self = *static_cast<Transfer*>(transfer);
    const auto total = self.has_begun_ && length > 0 ? std::optional(self.offset_ + length) : std::nullopt;
    return self.attempt([&] { self.receiver_.tick(total); }) ? 0 : 1;
  }

  std::uint64_t offset_;
  Receiver& receiver_;
  bool has_begun_ = false;
  std::string version_;
  std::exception_ptr failure_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl().curl_easy_init(), curl().curl_easy_cleanup};
};

}  // namespace

Outcome transfer(const std::string& address, std::uint64_t offset, Receiver& receiver) {
  crypto();  // its absence should show before the download, and not after
  return Transfer(address, offset, receiver).run();
}

std::string checksum_of(const InputFile& file, const std::string& algorithm) {
  const Crypto& ssl = crypto();
  const auto check = [&](int result) {
    if (result != 1) fail<Error>("{}: cannot be checked, since this OpenSSL refuses {}", file.name(), algorithm);
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(ssl.EVP_MD_CTX_new(), ssl.EVP_MD_CTX_free);
  if (!state) throw std::bad_alloc();
  check(ssl.EVP_DigestInit_ex(state.get(), ssl.EVP_get_digestbyname(algorithm.c_str()), nullptr));
  file.for_each_piece([&](auto piece) { check(ssl.EVP_DigestUpdate(state.get(), piece.data(), piece.size())); });
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(ssl.EVP_DigestFinal_ex(state.get(), digest.data(), &length));
  std::string text;
  for (const unsigned char byte : std::span(digest).first(length)) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace download

std::string download_library() {
  return at_boundary([] {
    download::crypto();
    return fmt::format("libcurl {}", download::curl().version.version);
  });
}

}  // namespace nightglass
