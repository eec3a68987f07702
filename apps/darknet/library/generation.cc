// The one file that is compiled anew for each library.

#include "library/abi.h"

namespace nightglass::compat::abi {

#if defined(DARKNET_PJREDDIE)
const Generation kGeneration{.detection_bytes = offsetof(Detection, uncertainty), .pjreddie = true};
#elif defined(DARKNET_2020)
const Generation kGeneration{.detection_bytes = offsetof(Detection, embeddings)};
#elif defined(DARKNET_HANK_AI)
const Generation kGeneration{.gap_bytes = alignof(float*), .has_best_class = true};
#else
const Generation kGeneration{};
#endif

}  // namespace nightglass::compat::abi
