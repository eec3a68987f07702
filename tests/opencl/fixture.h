#pragma once

#include <gtest/gtest.h>

#include "backend/opencl/accelerator.h"
#include "conformance/harness.h"
#include "support/files.h"

namespace nightglass::test {

class OpenCl : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string problem = opencl::devices()[0].problem; !problem.empty()) GTEST_SKIP() << problem;
    traits = opencl::list_devices()[0];
  }

  /// With a context of its own, and `traits` as the test has changed them.
  std::shared_ptr<const Device> fresh_device(Use use = Use::inference, Precision precision = Precision::fp32) const {
    return opencl::open_on(std::make_shared<opencl::Accelerator>(traits), {.precision = precision, .use = use});
  }

  static Model shapes_model() { return Model::load(data_path("shapes"), {.device = "opencl"}); }

  opencl::Traits traits;
};

}  // namespace nightglass::test
