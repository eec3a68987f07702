#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "distributed/ranks.h"

// What the environment says of the job that this process is a part of.
namespace nightglass {

/// The two binary interfaces that MPI libraries have. Intel MPI and MVAPICH have MPICH's.
enum class MpiFamily : std::uint8_t { open_mpi, mpich };

struct Launch {
  MpiFamily family = MpiFamily::open_mpi;
  int rank = 0;
  std::optional<int> ranks{};  ///< Some launchers tell only MPI.
  std::string evidence{};      ///< "PMI_SIZE is 4"
};

/// None for a process that is on its own, or that NIGHTGLASS_MPI=off tells to act so.
std::optional<Launch> find_launch();

/// Throws RankError if NIGHTGLASS_RANK_TIMEOUT is not a count of seconds.
std::chrono::seconds rank_timeout();

/// This process among those of its launcher. The first call loads MPI and waits for the others, and MPI is ended when
/// the process exits. A program that has started MPI itself also ends it itself. Throws RankError.
Ranks& join_mpi(const Launch& launch);

/// "Open MPI 4.1.4". It loads the library, and does not start it. Throws RankError.
std::string mpi_library(MpiFamily family);

}  // namespace nightglass
