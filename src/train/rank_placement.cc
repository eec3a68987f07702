#include "train/rank_placement.h"

#include <algorithm>
#include <thread>

#include "backend/registry.h"
#include "base/options.h"
#include "base/os.h"
#include "formats/text.h"
#include "train/rank_consistency.h"

namespace nightglass {
namespace {

/// Open MPI binds each rank to one core, unless it is told otherwise.
bool is_bound_narrowly(std::size_t cores, int local_size) {
  constexpr std::size_t kThreadsOfOneCore = 2;
  return cores > 0 && cores <= kThreadsOfOneCore && 2 * cores * local_size <= std::thread::hardware_concurrency();
}

}  // namespace

std::vector<std::string> listed_devices(const std::string& list) {
  std::vector<std::string> names;
  for (const std::string_view written : split(list, ',')) {
    const std::string name(names.empty() ? written : trim(written));
    const bool is_number = !names.empty() && !name.empty() && name.find_first_not_of("0123456789") == name.npos;
    names.push_back(is_number ? names.back().substr(0, names.back().find(':')) + ":" + name : name);
  }
  return names;
}

RankPlacement place_rank(Ranks& ranks, const TrainerOptions& options) {
  if (ranks.count() == 1) return {options.device, thread_count(options.threads)};

  // First of all, since another version may not even make the same calls.
  require_same(ranks, {{"nightglass", "version " + version()}});
  const std::string host = os::host_name();
  const std::vector<std::string> hosts = ranks.all_gather(host);
  const auto place = static_cast<int>(std::count(hosts.begin(), hosts.begin() + ranks.index(), host));
  RankPlacement placement{.local_size = static_cast<int>(std::ranges::count(hosts, host))};

  const std::vector<std::string> devices = listed_devices(options.device);
  if (devices.size() > 1 && std::ssize(devices) != placement.local_size) {
    fail<ArgumentError>("the device \"{}\" names {}, and {} has {} of the ranks. Start one rank for each device",
                        options.device, devices.size(), host, placement.local_size);
  }
  placement.device = device_in_turn(devices[place % devices.size()], place);

  const std::vector<int> cores = os::allowed_cores();
  const std::vector<std::string> bindings = ranks.all_gather(host + to_message<int>(cores));
  const auto sharing_cores = static_cast<int>(std::ranges::count(bindings, bindings[ranks.index()]));
  placement.threads =
      options.threads != 0 ? thread_count(options.threads) : std::max(1, os::usable_cores() / sharing_cores);
  if (sharing_cores == 1 && is_bound_narrowly(cores.size(), placement.local_size)) {
    placement.warnings.push_back(
        fmt::format("rank {} is bound to {} of the {} processors of {}. To use them all, give mpirun --bind-to none",
                    ranks.index(), cores.size(), std::thread::hardware_concurrency(), host));
  }
  return placement;
}

}  // namespace nightglass
