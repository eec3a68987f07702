#pragma once

// What the tests of a trainer share: small networks, a batch to repeat, and the comparison of weights.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "backend/registry.h"
#include "base/random.h"
#include "conformance/harness.h"
#include "formats/weights.h"
#include "train/device_trainer.h"

namespace nightglass::test {

using Bytes = std::vector<std::byte>;
using Arrays = std::vector<std::vector<float>>;
using Truths = std::vector<std::vector<Truth>>;

inline InputFile as_file(const std::string& text) {
  return InputFile::from_memory("net.cfg", std::as_bytes(std::span(text)));
}

/// Each array of a weights file.
inline Arrays arrays_of(const std::string& cfg, const InputFile& weights) {
  Network network = read_network(as_file(cfg));
  attach_weights(network, weights);
  Arrays arrays;
  for (const StoredArray& array : network.arrays) arrays.push_back(network.graph.read(array.parameter));
  return arrays;
}

/// A trainer on a cfg's text, with one fixed batch of noise.
class TrainerFixture {
 public:
  explicit TrainerFixture(std::string cfg, const Target& target = {"cpu", "fp32"},
                          const DeviceTrainerOptions& options = {}, int threads = 3)
      : TrainerFixture(open_device(target.device, target.precision, threads, Use::training), std::move(cfg), options) {}

  TrainerFixture(std::shared_ptr<const Device> device, std::string cfg, const DeviceTrainerOptions& options)
      : cfg_(std::move(cfg)), trainer(std::move(device), as_file(cfg_), options) {
    const TrainerInfo& info = trainer.info();
    use_size({info.input.width, info.input.height});
    for (int i = 0; i < info.batch; ++i)
      truths.push_back({{i % info.classes, {0.3F + 0.1F * static_cast<float>(i % 5), 0.55F, 0.3F, 0.4F}}});
  }

  void use_size(Size size) {
    const Shape shape{trainer.info().input.channels, size.height, size.width};
    input = {{trainer.info().batch, shape.channels, shape.height, shape.width},
             std::vector<float>(trainer.info().batch * elements(shape))};
    for (std::size_t i = 0; i < input.values.size(); ++i)
      input.values[i] = static_cast<float>(RandomStream(5, 0).uniform(i));
  }

  float step(int count = 1) {
    std::vector<TrainingImage> batch;
    for (const std::vector<Truth>& objects : truths)
      batch.push_back({as_image(input, static_cast<int>(batch.size())), objects});
    float loss = 0;
    while (count-- > 0) loss = trainer.step(std::span(batch).subspan(trainer.share().first, trainer.share().count));
    return loss;
  }

  Arrays arrays(DeviceTrainer::Values values = DeviceTrainer::Values::current) {
    const Bytes file = trainer.weights_file(values);
    return arrays_of(cfg_, InputFile::from_memory("weights", file));
  }

 private:
  std::string cfg_;

 public:
  DeviceTrainer trainer;
  Tensor input;
  Truths truths;
};

inline double largest_change(std::span<const float> from, std::span<const float> to) {
  return relative_error(from, to, 1);
}

/// Array by array, within `share` of its largest change.
inline void expect_same_change(const Arrays& start, const Arrays& got, const Arrays& expected, double share) {
  for (std::size_t i = 0; i < start.size(); ++i) {
    EXPECT_LE(largest_change(got[i], expected[i]), 1e-6 + share * largest_change(start[i], expected[i]))
        << "array " << i;
  }
}

inline Truths recorded_truths(const nlohmann::json& recorded) {
  Truths truths;
  for (const nlohmann::json& label : recorded.value("labels", nlohmann::json::array())) truths.push_back({{label}});
  for (const nlohmann::json& boxes : recorded.value("boxes", nlohmann::json::array())) {
    truths.emplace_back();
    for (const nlohmann::json& box : boxes) truths.back().push_back({box[0], {box[1], box[2], box[3], box[4]}});
  }
  return truths;
}

inline std::string convolution(int filters, int size, const std::string& more = "activation=leaky") {
  return "[convolutional]\nbatch_normalize=1\npad=1\nfilters=" + std::to_string(filters) +
         "\nsize=" + std::to_string(size) + "\n" + more + "\n";
}

inline const std::string kHead =
    "[convolutional]\nfilters=14\nactivation=linear\n[yolo]\nclasses=2\nnum=2\nanchors=8,9,14,12\n";

/// Arrays 0 to 4 are layer 0's, 5 to 9 layer 1's, and the last two the head's. Within a layer with batch norm they are
/// bias, scale, mean, variance and kernel.
inline std::string small_network(const std::string& settings, const std::string& layer_one = "") {
  return "[net]\n" + settings + "\nbatch=2\nwidth=8\nheight=8\nchannels=3\nlearning_rate=0.01\n" + convolution(4, 3) +
         convolution(4, 3, "activation=leaky\n" + layer_one) + kHead;
}

}  // namespace nightglass::test
