#pragma once

#include "nightglass/export.h"

// Training on several devices and machines has one rank for each device. docs/distributed.md tells how they share it.
namespace nightglass {

/// This process's number among those of mpirun or srun, or 0. The first call joins the others, as training would.
NIGHTGLASS_API int launched_rank();

}  // namespace nightglass
