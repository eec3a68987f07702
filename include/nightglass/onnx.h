#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/image.h"

namespace nightglass {

enum class OnnxOutputs {
  heads,  ///< What `Model::forward` gives.
  boxes,  ///< Every box, decoded, with its score for each class.
  nms,    ///< What `Model::detect` gives.
};

struct OnnxOptions {
  std::filesystem::path weights{};  ///< Found beside the cfg if empty.
  std::filesystem::path names{};    ///< Found beside the cfg if empty.
  std::optional<Size> size{};       ///< Replaces the cfg's width and height.
  OnnxOutputs outputs = OnnxOutputs::heads;
  /// How images will be fitted to the input: the cfg's `letter_box` unless set. With a letterbox, `nms` has a second
  /// input for the images' sizes.
  std::optional<bool> letterbox{};

  // For `nms`.
  float threshold = 0.25F;
  float nms = 0.45F;  ///< The overlap above which a weaker box goes. 0 keeps all.
  int max_detections = 300;

  std::string precision = "auto";  ///< "fp32", or "int8" for the QDQ form. "auto" is int8 if a calibration is named.
  std::filesystem::path calibration{};  ///< Found beside the weights if empty.
};

/// An input or an output of an exported model.
struct OnnxTensor {
  std::string name{};
  std::string type{};                 ///< "float32" or "int32".
  std::vector<std::int64_t> shape{};  ///< The first is -1, for any number of images.
};

struct OnnxFile {
  std::filesystem::path path{};
  std::uint64_t bytes = 0;
  int opset = 0;
  std::vector<OnnxTensor> inputs{};
  std::vector<OnnxTensor> outputs{};
  std::vector<std::string> warnings{};  ///< What looks wrong in the model's files.
};

/// Writes `model`, which is what `Model::load` takes, as an ONNX file. The file appears whole or not at all.
NIGHTGLASS_API OnnxFile export_onnx(const std::filesystem::path& model, const std::filesystem::path& output,
                                    const OnnxOptions& options = {});

}  // namespace nightglass
