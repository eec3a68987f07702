#include "nightglass/system.h"

namespace nightglass {

std::string version() {
  return NIGHTGLASS_VERSION;
}

}  // namespace nightglass
