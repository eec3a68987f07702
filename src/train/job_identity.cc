#include "train/job_identity.h"

#include <algorithm>
#include <set>

#include "base/checksum.h"
#include "formats/model_files.h"
#include "formats/text.h"
#include "formats/vocabulary.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

/// The keys that decide what a layer computes from its weights. The others only steer the training.
constexpr std::string_view kStructuralKeys =
    "activation anchors antialiasing atoms batch_normalize classes coordconv coords crop_height crop_width dilation "
    "filters flipped from group_id groups layers mask maxpool_depth new_coords noadjust num out_channels output pad "
    "padding reverse scale scale_wh scale_x_y share_index size softmax spatial stride stride_x stride_y temperature "
    "weights_normalization weights_type";

void compare_sections(const Section& then, const Section& now, Problems& problems) {
  constexpr std::string_view kOtherLayers = "layers that are not the run's";
  if (then.name() != now.name()) {
    return problems.add(
        Severity::error, kOtherLayers,
        fmt::format("{}:{}: [{}], and the run had [{}]", now.file(), now.line(), now.name(), then.name()));
  }
  for (const std::string_view key : vocabulary::keys(now.name())) {
    if (then.text(key) == now.text(key)) continue;
    const bool is_structural =
        now.name() == "net" ? key == "channels" : std::ranges::count(split(kStructuralKeys, ' '), key) > 0;
    problems.add(is_structural ? Severity::error : Severity::note,
                 is_structural ? kOtherLayers : "settings that have changed since the checkpoint",
                 fmt::format("{0}:{1}: {2}={3}, and the run had {2}={4}", now.file(), now.line_of(key), key,
                             now.text(key), then.text(key)));
  }
}

void compare_cfgs(const JobIdentity& then, const JobIdentity& now, Problems& problems) {
  if (then.cfg_name != now.cfg_name && darknet_run_name(then.cfg_name) == darknet_run_name(now.cfg_name))
    return problems.error("the cfg is {}, and the run had {}", now.cfg_name, then.cfg_name);
  const auto parse = [](const JobIdentity& job) {
    return read_cfg(InputFile::from_memory(job.cfg_name, std::as_bytes(std::span(job.cfg_text))));
  };
  const Cfg before = parse(then);
  const Cfg after = parse(now);
  if (before.layers.size() != after.layers.size())
    return problems.error("{}: has {} layers, and the run had {}", now.cfg_name, after.layers.size(),
                          before.layers.size());
  compare_sections(before.net, after.net, problems);
  for (std::size_t i = 0; i < after.layers.size(); ++i) compare_sections(before.layers[i], after.layers[i], problems);
}

}  // namespace

JobIdentity JobIdentity::of(const std::filesystem::path& cfg, const InputFile& cfg_text,
                            const std::vector<std::string>& names, const Split& train, int threads) {
  JobIdentity job{cfg.filename().string(), cfg_text.read_all(cfg_text.size()), join(names, ", ")};
  job.examples.resize(train.examples.size());
  for_each_index(job.examples.size(), threads, {}, [&](std::size_t i) {
    const Example& example = train.examples[i];
    job.examples[i] = {file_checksum(InputFile::open(example.image)),
                       checksum(std::as_bytes(std::span(example.truths)), checksum({}) + example.class_id)};
  });
  return job;
}

Problems JobIdentity::differences(const JobIdentity& now) const {
  Problems problems;
  if (cfg_name.empty()) return problems;
  compare_cfgs(*this, now, problems);
  // With the same labels, other names are only new words for the same classes.
  if (class_names != now.class_names) {
    problems.add(examples == now.examples ? Severity::warning : Severity::error, "",
                 fmt::format("the classes are {}, and the run had {}", excerpt(now.class_names), excerpt(class_names)));
  }
  if (examples == now.examples) return problems;

  std::set<std::uint64_t> images;
  for (const ExampleChecksums& example : examples) images.insert(example.image);
  const std::size_t common =
      std::ranges::count_if(now.examples, [&](const ExampleChecksums& each) { return images.contains(each.image); });
  const bool is_edit = 2 * common >= std::min(examples.size(), now.examples.size());
  problems.add(
      is_edit ? Severity::warning : Severity::error, "",
      fmt::format("the training images or their labels have changed: {} of the {} images are among the run's {}",
                  common, now.examples.size(), examples.size()));
  return problems;
}

}  // namespace nightglass
