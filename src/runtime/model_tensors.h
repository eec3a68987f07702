#pragma once

#include <span>
#include <vector>

#include "runtime/model_state.h"

namespace nightglass {

/// A tensor enters as images of planar floats that already have the network's size. Throws ArgumentError.
std::vector<ImageView> tensor_images(const TensorView& input, const Shape& shape);

/// Runs the requests, and returns each output with an image for each request.
std::vector<Tensor> run_for_outputs(Scheduler& scheduler, const OutputDecoding& decoding, std::span<Request> requests,
                                    Timeout timeout);

}  // namespace nightglass
