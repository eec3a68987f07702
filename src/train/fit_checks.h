#pragma once

#include <string>
#include <vector>

#include "dataset/dataset.h"
#include "formats/network.h"

// Whether a detector, as its cfg has it, can learn a dataset's boxes.
namespace nightglass {

struct BoxNeeds {
  /// Throws InputError.
  static BoxNeeds of(Network& network);

  Size input{};
  bool letterbox = false;
  std::vector<Anchor> anchors{};  ///< Those in use, as they are written.
  bool in_cells = false;          ///< They count cells of the grid, as in [region], and not pixels.
  Size grid{};                    ///< The coarsest head's.
  std::string place{};            ///< Of the first `anchors` line.
};

/// Warns of anchors in another unit than the head's, and of anchors that leave many boxes without a match.
void check_anchors(const BoxNeeds& needs, const Split& train, Problems& problems);

/// Warns of classes whose boxes shrink to a few pixels in the network's input.
void check_box_sizes(const BoxNeeds& needs, const Split& train, const Task& task, Problems& problems);

}  // namespace nightglass
