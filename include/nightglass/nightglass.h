#pragma once

// The whole public interface.

#include "nightglass/combined_nms.h"
#include "nightglass/darknet.h"
#include "nightglass/dataset.h"
#include "nightglass/detection.h"
#include "nightglass/error.h"
#include "nightglass/image.h"
#include "nightglass/inputs.h"
#include "nightglass/model.h"
#include "nightglass/model_info.h"
#include "nightglass/onnx.h"
#include "nightglass/pipeline.h"
#include "nightglass/problem.h"
#include "nightglass/pull.h"
#include "nightglass/ranks.h"
#include "nightglass/system.h"
#include "nightglass/tensor.h"
#include "nightglass/timeout.h"
#include "nightglass/train.h"
#include "nightglass/trainer.h"
#include "nightglass/video.h"
