#include "distributed/launcher.h"

#include <array>

#include "base/errors.h"
#include "base/os.h"
#include "base/strings.h"

namespace nightglass {
namespace {

struct Launcher {
  MpiFamily family;
  const char* rank;
  const char* ranks;
  bool always_counts = true;  ///< The rank's variable means nothing without the other.
};

// An mpirun inside a Slurm job passes Slurm's variables on, so those come last.
constexpr std::array kLaunchers{
    Launcher{MpiFamily::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{MpiFamily::mpich, "PMI_RANK", "PMI_SIZE"},
    Launcher{MpiFamily::mpich, "PMI_ID", "PMI_SIZE", false},
    Launcher{MpiFamily::open_mpi, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", false},
    Launcher{MpiFamily::open_mpi, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

std::optional<int> number_in(const char* variable) {
  return parse_number<int>(os::environment(variable).value_or(""));
}

}  // namespace

std::optional<Launch> find_launch() {
  if (os::environment("NIGHTGLASS_MPI") == "off") return {};
  for (const Launcher& launcher : kLaunchers) {
    const std::optional<int> rank = number_in(launcher.rank);
    const std::optional<int> ranks = number_in(launcher.ranks);
    if (!rank || (!ranks && launcher.always_counts)) continue;
    if (ranks && *ranks <= 1) return {};
    return Launch{launcher.family, *rank, ranks,
                  fmt::format("{} is {}", ranks ? launcher.ranks : launcher.rank, ranks ? *ranks : *rank)};
  }
  return {};
}

std::chrono::seconds rank_timeout() {
  constexpr const char* kVariable = "NIGHTGLASS_RANK_TIMEOUT";
  const std::optional<std::string> text = os::environment(kVariable);
  if (!text) return std::chrono::hours(1);
  const int seconds = number_in(kVariable).value_or(0);
  if (seconds < 1) fail<RankError>("{} is \"{}\"; expected a count of seconds, such as 3600", kVariable, *text);
  return std::chrono::seconds(seconds);
}

}  // namespace nightglass
