#include "train/rank_consistency.h"

#include <algorithm>

#include "base/errors.h"
#include "base/os.h"

namespace nightglass {

std::string fingerprint(const InputFile& file) {
  return fmt::format("{} bytes with the checksum {:016x}", file.size(), file_checksum(file));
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

void require_same(Ranks& ranks, const Split& dataset, const std::vector<ExampleChecksums>& own) {
  const std::vector<Example>& examples = dataset.examples;
  require_same(ranks, {{dataset.list.string(), fmt::format("{} usable images", examples.size())}});

  const std::vector<ExampleChecksums> roots = from_message<ExampleChecksums>(
      ranks.all_gather(ranks.is_root() ? to_message<ExampleChecksums>(own) : "").front());
  const std::size_t first =
      std::ranges::min(ranks.all_gather_value<std::size_t>(std::ranges::mismatch(own, roots).in1 - own.begin()));
  if (first == own.size()) return;

  const Example& example = examples[first];
  const std::string name = fmt::format("{}, image {} of {}", example.image.string(), first + 1, dataset.list.string());
  require_same(ranks, {{name, fingerprint(InputFile::open(example.image))},
                       {"the labels of " + name, fmt::format("the checksum {:016x}", own[first].labels)}});
}

}  // namespace nightglass
