#pragma once

#include <vector>

#include "backend/cpu/lowp/microkernels.h"

namespace nightglass::cpu::lowp {

/// None unless the processor has AMX, and the system lets this process use it.
std::vector<Multiplier> amx_multipliers();

/// A thread holds one while it multiplies. Other libraries in the process set up the tile registers in their own way.
class TileRegisters {
 public:
  explicit TileRegisters(const Multiplier* multiplier);
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;
  ~TileRegisters();

 private:
  bool is_amx_;
};

}  // namespace nightglass::cpu::lowp
