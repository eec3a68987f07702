#include "train/checkpoint.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <string_view>

#include "base/checksum.h"
#include "base/errors.h"

namespace nightglass {
namespace {

constexpr std::string_view kMagic = "nightglass state";
constexpr std::uint32_t kOldestVersion = 2;
constexpr std::uint32_t kVersion = 3;

/// The fields after the version, in the order of the file.
void visit_fields(auto& state, std::uint32_t version, const auto& visit) {
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  each(state.seed, state.iterations, state.batch, state.subdivisions, state.follows_cfg, state.size.width,
       state.size.height, state.weights, state.optimizer, state.history);
  if (version >= 3)
    each(state.shortest_burn_in, state.job.cfg_name, state.job.cfg_text, state.job.class_names, state.job.examples,
         state.tile);
}

}  // namespace

Checkpoint Checkpoint::read(const InputFile& file) {
  const auto require = [&](bool holds) {
    if (!holds)
      fail<InputError>("{}: is damaged or cut short. Go on from the weights beside it, with --weights", file.name());
  };
  std::uint64_t offset = 0;
  std::uint64_t hash = checksum({});
  const auto take = [&](auto values) {
    require(values.size_bytes() <= file.size() - offset);
    if (!values.empty()) file.read(offset, std::as_writable_bytes(values));
    offset += values.size_bytes();
    hash = checksum(std::as_bytes(values), hash);
  };

  std::array<char, kMagic.size()> magic{};
  take(std::span(magic));
  require(std::ranges::equal(magic, kMagic));
  std::uint32_t version = 0;
  take(std::span(&version, 1));
  if (version > kVersion) {
    fail<InputError>("{}: has format version {}, and this nightglass reads up to {}. Use a later one", file.name(),
                     version, kVersion);
  }
  require(version >= kOldestVersion);

  Checkpoint state;
  visit_fields(state, version, [&]<class T>(T& field) {
    if constexpr (std::ranges::range<T>) {
      std::uint64_t count = 0;
      take(std::span(&count, 1));
      require(count <= (file.size() - offset) / sizeof(field[0]));
      field.resize(count);
      take(std::span(field));
    } else {
      take(std::span(&field, 1));
    }
  });
  const std::uint64_t computed = hash;
  std::uint64_t stored = 0;
  take(std::span(&stored, 1));
  require(offset == file.size() && stored == computed);
  require(state.iterations > 0 && state.batch > 0 && state.subdivisions > 0 && state.batch % state.subdivisions == 0);
  require(state.size == Size{} || (state.size.width > 0 && state.size.height > 0));
  return state;
}

std::vector<std::byte> Checkpoint::encode() const {
  const std::size_t most_bytes = weights.size() + optimizer.size() * sizeof(float);
  std::vector<std::byte> bytes;
  bytes.reserve(most_bytes + most_bytes / 8);  // with room for the other fields, so that the weights are copied once
  const auto append = [&](auto values) {
    bytes.insert(bytes.end(), std::as_bytes(values).begin(), std::as_bytes(values).end());
  };
  const auto put = [&](const auto& value) { append(std::span(&value, 1)); };

  append(std::span(kMagic));
  put(kVersion);
  visit_fields(*this, kVersion, [&]<class T>(const T& field) {
    if constexpr (std::ranges::range<T>) {
      put(std::uint64_t{field.size()});
      append(std::span(field));
    } else {
      put(field);
    }
  });
  put(checksum(bytes));
  return bytes;
}

}  // namespace nightglass
