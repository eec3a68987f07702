#pragma once

#include "base/os_program.h"

namespace nightglass::cli {

using os::peak_resident_bytes;
using os::standard_error_is_terminal;
using os::start_program;
using os::StopRequest;

}  // namespace nightglass::cli
