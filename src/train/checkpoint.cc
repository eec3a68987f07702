#include "train/checkpoint.h"

#include <array>
#include <cstring>
#include <string_view>

#include "base/checksum.h"
#include "base/errors.h"

namespace nightglass {
namespace {

constexpr std::string_view kMagic = "nightglass state";
constexpr std::uint32_t kVersion = 2;

/// The fields after the version, in the order of the file.
template <class Self, class Visit>
void visit_fields(Self& checkpoint, std::uint32_t version, Visit& visit) {
  visit(checkpoint.seed);
  visit(checkpoint.iterations);
  visit(checkpoint.batch);
  visit(checkpoint.subdivisions);
  if (version >= 2) {
    visit(checkpoint.follows_cfg);
    visit(checkpoint.size.width);
    visit(checkpoint.size.height);
  }
  visit(checkpoint.weights);
  visit(checkpoint.optimizer);
  visit(checkpoint.history);
}

/// Without any room it only counts.
struct Writer {
  std::span<std::byte> room{};
  std::size_t size = 0;

  void append(std::span<const std::byte> more) {
    if (!room.empty() && !more.empty()) std::memcpy(&room[size], more.data(), more.size());
    size += more.size();
  }

  template <class T>
  void operator()(const T& value) {
    append(std::as_bytes(std::span(&value, 1)));
  }

  template <class T>
  void operator()(const std::vector<T>& values) {
    (*this)(std::uint64_t{values.size()});
    append(std::as_bytes(std::span(values)));
  }
};

struct Reader {
  const std::string& name;
  std::span<const std::byte> rest;

  void require(bool whole) const {
    if (!whole) fail<InputError>("{}: is damaged or cut short. Go on from the weights beside it, with --weights", name);
  }

  void take(std::span<std::byte> out) {
    require(out.size() <= rest.size());
    if (!out.empty()) std::memcpy(out.data(), rest.data(), out.size());
    rest = rest.subspan(out.size());
  }

  template <class T>
  void operator()(T& value) {
    take(std::as_writable_bytes(std::span(&value, 1)));
  }

  template <class T>
  void operator()(std::vector<T>& values) {
    std::uint64_t count = 0;
    (*this)(count);
    require(count <= rest.size() / sizeof(T));
    values.resize(count);
    take(std::as_writable_bytes(std::span(values)));
  }
};

}  // namespace

Checkpoint Checkpoint::read(const InputFile& file) {
  Reader reader{file.name(), {}};
  std::array<char, kMagic.size()> magic{};  // first, since another kind of file may have any size
  if (file.size() >= magic.size()) file.read(0, std::as_writable_bytes(std::span(magic)));
  reader.require(std::string_view(magic.data(), magic.size()) == kMagic);
  std::vector<std::byte> bytes(file.size());
  file.read(0, bytes);
  reader.rest = std::span(bytes).subspan(magic.size());
  std::uint32_t version = 0;
  reader(version);
  if (version > kVersion) {
    fail<InputError>("{}: has format version {}, and this nightglass reads up to {}. Use a later one", file.name(),
                     version, kVersion);
  }

  Checkpoint checkpoint;
  std::uint64_t stored_checksum = 0;
  visit_fields(checkpoint, version, reader);
  reader(stored_checksum);
  reader.require(reader.rest.empty() &&
                 stored_checksum == checksum(std::span(bytes).first(bytes.size() - sizeof stored_checksum)));
  reader.require(checkpoint.iterations > 0 && checkpoint.batch > 0 && checkpoint.subdivisions > 0 &&
                 checkpoint.batch % checkpoint.subdivisions == 0);
  reader.require(checkpoint.size == Size{} || (checkpoint.size.width > 0 && checkpoint.size.height > 0));
  return checkpoint;
}

std::vector<std::byte> Checkpoint::encode() const {
  const auto write = [this](Writer writer) {
    writer.append(std::as_bytes(std::span(kMagic)));
    writer(kVersion);
    visit_fields(*this, kVersion, writer);
    writer(checksum(writer.room.first(writer.room.empty() ? 0 : writer.size)));
    return writer.size;
  };
  std::vector<std::byte> bytes(write({}));
  write({bytes});
  return bytes;
}

}  // namespace nightglass
