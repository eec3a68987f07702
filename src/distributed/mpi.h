#pragma once

#include "distributed/launcher.h"
#include "distributed/ranks.h"

namespace nightglass {

/// This process among those of its launcher. The first call loads MPI and waits for the others, and MPI is ended when
/// the process exits. A program that has started MPI itself also ends it itself. Throws RankError.
Ranks& join_mpi(const Launch& launch);

}  // namespace nightglass
