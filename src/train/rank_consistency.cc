#include "train/rank_consistency.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/errors.h"
#include "base/os.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

std::uint64_t checksum_of(const InputFile& file) {
  std::vector<std::byte> piece(std::min<std::uint64_t>(file.size(), 1 << 20));
  std::uint64_t hash = checksum({});
  for (std::uint64_t offset = 0; offset < file.size(); offset += piece.size()) {
    piece.resize(std::min<std::uint64_t>(piece.size(), file.size() - offset));
    file.read(offset, piece);
    hash = checksum(piece, hash);
  }
  return hash;
}

struct Checksums {
  std::uint64_t image = 0;
  std::uint64_t labels = 0;

  bool operator==(const Checksums&) const = default;
};

}  // namespace

std::string fingerprint(const InputFile& file) {
  return fmt::format("{} bytes with the checksum {:016x}", file.size(), checksum_of(file));
}

void require_same(Ranks& ranks, const std::vector<RankSetting>& settings) {
  const std::vector<std::string> hosts = ranks.all_gather(os::host_name());
  std::string differences;
  for (const auto& [subject, value] : settings) {
    const std::vector<std::string> values = ranks.all_gather(value);
    const auto other = std::ranges::find_if(values, [&](const std::string& each) { return each != values.front(); });
    if (other == values.end()) continue;
    const auto rank = other - values.begin();
    differences += fmt::format("\n  {}: rank 0 on {} has {}, and rank {} on {} has {}", subject, hosts.front(),
                               values.front(), rank, hosts[rank], *other);
  }
  if (!differences.empty()) {
    fail<InputError>("the ranks differ, and each needs the same files and options:{}", differences);
  }
}

void require_same(Ranks& ranks, const Dataset& dataset, int threads) {
  const std::vector<Example>& examples = dataset.examples;
  require_same(ranks, {{dataset.list.string(), fmt::format("{} usable images", examples.size())}});

  std::vector<Checksums> own(examples.size());
  for_each_index(own.size(), threads, {}, [&](std::size_t i) {
    const Example& example = examples[i];
    own[i] = {checksum_of(InputFile::open(example.image)),
              checksum(std::as_bytes(std::span(example.truths)), checksum({}) + example.class_id)};
  });
  const std::vector<Checksums> leaders =
      from_message<Checksums>(ranks.all_gather(ranks.is_root() ? to_message<Checksums>(own) : "").front());
  const std::size_t first =
      std::ranges::min(ranks.all_gather_value<std::size_t>(std::ranges::mismatch(own, leaders).in1 - own.begin()));
  if (first == own.size()) return;

  const Example& example = examples[first];
  const std::string name = fmt::format("{}, image {} of {}", example.image.string(), first + 1, dataset.list.string());
  require_same(ranks, {{name, fingerprint(InputFile::open(example.image))},
                       {"the labels of " + name, fmt::format("the checksum {:016x}", own[first].labels)}});
}

}  // namespace nightglass
