#pragma once

#include <gmock/gmock.h>

#include <random>

#include "backend/cuda/gpu.h"
#include "backend/registry.h"
#include "backend/stored_weights.h"

namespace nightglass::cuda {

class OnCard : public testing::Test {
 protected:
  void SetUp() override {
    const DeviceInfo gpu = cuda::devices().front();
    if (!gpu.problem.empty()) GTEST_SKIP() << gpu.problem;
  }

  static bool has_tensor_cores() { return Gpu(0).capabilities().tensor_cores; }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  /// Whole multiples of `unit`.
  std::vector<float> random_values(std::size_t count, int low, int high, float unit) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(between(low, high)) * unit;
    return values;
  }

  Address allocate(const Device& device, std::size_t bytes) {
    return {buffers_.emplace_back(device.allocate(bytes)).get(), 0};
  }

  DeviceTensor tensor_of(const Device& device, const Layout& layout, std::span<const float> stored) {
    const Address address = allocate(device, stored.size() * element_bytes(layout.type));
    write_weights(stored, layout.type, 0, address);
    return {address, layout};
  }

  const Device& open_gpu(Precision precision, Use use = Use::inference) {
    return *devices_.emplace_back(open({.precision = precision, .use = use}));
  }

  void free_tensors() { buffers_.clear(); }

 private:
  std::mt19937 random_{1};
  std::vector<std::shared_ptr<const Device>> devices_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace nightglass::cuda
