#pragma once

#include <vector>

#include "runtime/blueprint.h"

namespace nightglass {

/// A blueprint's steps with their addresses in one arena, ready to launch. It owns no device memory.
class Binding {
 public:
  /// `blueprint` must outlive it, and `arena` must have the bytes that `plan` needs.
  Binding(const Blueprint& blueprint, ArenaPlan plan, Address arena, Address weights);

  DeviceTensor tensor(TensorId id) const;
  Address detection_scratch() const { return arena_ + plan_.detection_offset(); }

  /// The steps from `first` up to `last`.
  void launch(Queue& queue, std::size_t first, std::size_t last, int batch);

 private:
  const Blueprint& blueprint_;
  ArenaPlan plan_;
  Address arena_;
  std::vector<Arguments> arguments_;
};

}  // namespace nightglass
