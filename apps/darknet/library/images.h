#pragma once

#include "library/abi.h"
#include "nightglass/darknet.h"

namespace nightglass::compat {

/// For the exported function `call`. A size of 0 keeps the file's. With 0 channels, a grey file gives one and any other
/// three. A file that cannot be read gives a black 10x10 picture.
abi::Image load_image_file(const char* call, const char* path, Size size, int channels, Resize resize) noexcept;

}  // namespace nightglass::compat
