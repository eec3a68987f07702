// What is particular to OpenCL: small devices, failing calls, the cache, and that nothing piles up.
// The arithmetic is in the conformance, training and NMS tests.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "backend/nms.h"
#include "backend/opencl/accelerator.h"
#include "backend/opencl/tiling.h"
#include "backend/registry.h"
#include "base/os.h"
#include "base/random.h"
#include "conformance/harness.h"
#include "conformance/random_graph.h"
#include "opencl/fixture.h"
#include "opencl/watched_driver.h"
#include "runtime/fit.h"
#include "runtime/scenes.h"
#include "train/device_trainer.h"

#if defined(__SANITIZE_ADDRESS__)
// A driver keeps its compiler's state to the end. WatchedDriver is what finds handles of ours that leak.
extern "C" __attribute__((visibility("default"))) const char* __lsan_default_suppressions() {  // NOLINT
  return "leak:libpocl\nleak:libLLVM\nleak:libclang-cpp\n";
}
#endif

namespace nightglass::test {
namespace {

namespace fs = std::filesystem;
using opencl::Traits;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::array kCodes{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY};

void expect_as_reference(const std::shared_ptr<const Device>& device, const GraphWithInput& example, Memory memory) {
  const std::vector<Tensor> expected = run_graph({"reference", "fp32"}, example.graph, example.input, Memory::reused);
  const std::vector<Tensor> got = run_graph(device, example.graph, example.input, memory);
  for (std::size_t i = 0; i < got.size(); ++i) {
    float scale = 1;
    for (const float value : expected[i].values) scale = std::max(scale, std::abs(value));
    EXPECT_LE(relative_error(got[i].values, expected[i].values, scale), 2e-5) << "output " << i;
  }
}

/// The sample detector, with layers enough that a mini-batch has to wait for its queue.
const std::string& deep_cfg() {
  static const std::string kText = [] {
    std::string text = read_text(data_path("messy/cfg/clean.cfg"));
    text.replace(text.find("burn_in=20"), 10, "burn_in=0");
    for (int i = 0; i < 5; ++i)
      text.insert(text.find("[upsample]"), "[convolutional]\nbatch_normalize=1\nfilters=16\nactivation=swish\n");
    return text;
  }();
  return kText;
}

/// That detector, learning from noise.
class Lesson {
 public:
  explicit Lesson(std::shared_ptr<const Device> device, const DeviceTrainerOptions& options = {})
      : trainer(std::move(device), InputFile::from_memory("deep.cfg", std::as_bytes(std::span(deep_cfg()))), options) {}

  float step(int side = 64) {
    Tensor noise{{16, 3, side, side}, std::vector<float>(16 * 3 * side * side)};
    for (std::size_t i = 0; i < noise.values.size(); ++i)
      noise.values[i] = static_cast<float>(RandomStream(1, 0).uniform(i));
    std::vector<TrainingImage> batch;
    batch.reserve(16);
    for (int i = 0; i < 16; ++i) batch.push_back({as_image(noise, i), {{i % 2, {0.5F, 0.4F, 0.3F, 0.3F}}}});
    return trainer.step(batch);
  }

  DeviceTrainer trainer;
};

/// There is no burn-in, so the second loss shows the gradients.
void expect_training_as_on_the_cpu(const std::shared_ptr<const Device>& device, int subdivisions) {
  Lesson lesson(device, {.iterations = 2});
  Lesson on_cpu(open_device("cpu", "fp32", 1, Use::training), {.iterations = 2, .subdivisions = subdivisions});
  EXPECT_EQ(lesson.trainer.info().subdivisions, subdivisions);
  const float first = on_cpu.step();
  EXPECT_NEAR(lesson.step(), first, 2e-5 * first);
  const float second = on_cpu.step();
  ASSERT_GT(first - second, 1e-4 * first) << "the update changed nothing";
  EXPECT_NEAR(lesson.step(), second, 2e-3 * (first - second));
}

/// Two boxes that overlap, and one apart. Returns how many are kept.
int count_kept(const Device& device) {
  const std::array<float, 12> boxes{0, 0, 1, 1, 0, 0, 1, 0.9F, 2, 2, 3, 3};
  const std::array<float, 3> scores{0.9F, 0.8F, 0.7F};
  std::array<float, 18> out{};
  std::int32_t valid = 0;
  device.make_nms_runner()->run_from_host(
      {1, 3, 1, 1, 3, 3, 0.5F, 0, false, boxes.data(), scores.data(), {out.data(), &out[12], &out[15], &valid}}, 1);
  return valid;
}

auto explains(cl_int code) {
  return AllOf(HasSubstr("opencl:0: could not "), HasSubstr(" is out of "),
               HasSubstr(std::to_string(code) + "). Close"));
}

TEST_F(OpenCl, IsChosenByItselfOnlyOnAGpu) {
  std::string order;
  for (const DeviceInfo& device : devices()) order += device.id + " ";
  EXPECT_EQ(order.find("opencl:0") < order.find("cpu"), traits.is_gpu);
  EXPECT_TRUE(traits.is_gpu || !open_device("auto", "auto", 1)->info().id.starts_with("opencl"));
  EXPECT_THAT(open_device("opencl", "auto", 1)->info().description, HasSubstr(" on the platform "));
  EXPECT_THAT(message_of<DeviceError>([] { open_device("opencl:99", "auto", 1); }),
              HasSubstr("the last one is opencl:"));
  EXPECT_THAT(message_of<DeviceError>([] { open_device("opencl", "fp16", 1, Use::training); }),
              HasSubstr("Use precision fp32"));
}

TEST_F(OpenCl, TilesKeepToTheDevicesLimits) {
  traits.is_cpu = false;
  traits.mma_architecture = 80;
  for (const int items : {1, 64, 256, 512, 1024}) {
    for (const std::size_t local_bytes : {1 << 10, 8 << 10, 16 << 10, 48 << 10}) {
      traits.most_group_items = items;
      traits.local_bytes = local_bytes;
      for (const bool suits_mma : {false, true}) {
        const std::vector<opencl::Tile> tiles = opencl::tiles_for(traits, suits_mma);
        ASSERT_FALSE(tiles.empty());
        for (const opencl::Tile& tile : tiles) {
          EXPECT_TRUE(tile.items() <= items && tile.local_bytes() <= local_bytes);
          EXPECT_EQ(tile.on_tensor_cores(), tiles[0].on_tensor_cores());
        }
      }
    }
  }
}

// Its memory is apart from the host's, in banks of 256 KiB. It has many units, but each launch is cut short.
TEST_F(OpenCl, ADeviceWithTightLimitsGivesTheSameResults) {
  traits.bank_bytes = 256 << 10;
  traits.shares_host_memory = false;
  traits.units = 7;
  traits.launch_effort = 1e5;
  const auto device = fresh_device();
  const auto convolution = [](int filters) { return ops::Convolution{filters, {3, 3}, {1, 1}, 1}; };
  expect_as_reference(device, lone_convolution({64, 20, 20}, convolution(70), ops::Activation::mish, 2),
                      Memory::guarded);
  expect_as_reference(device, lone_convolution({100, 5, 5}, convolution(20), ops::Activation::leaky, 1),
                      Memory::reused);

  const GraphWithInput large = lone_convolution({64, 20, 20}, convolution(64), ops::Activation::leaky, 1);
  const Fitted fitted = fit_to_memory(device, large.graph, {}, {1, 8}, {{}, 1 << 30});
  EXPECT_EQ(fitted.concurrency.batch, 2);
  EXPECT_THAT(message_of<MemoryError>([&] { require_room(fitted.plan, 3, {{}, 1 << 30}); }),
              HasSubstr("but opencl:0 allocates at most 262144 bytes"));

  expect_training_as_on_the_cpu(fresh_device(Use::training), 4);
}

// Each is a program or two of its own, which a processor takes long to build.
TEST_F(OpenCl, EveryKindOfGpuGivesTheSameResults) {
  if (traits.is_cpu && !os::environment("NIGHTGLASS_STRESS_CALLS"))
    GTEST_SKIP() << "needs a GPU, or NIGHTGLASS_STRESS_CALLS";
  traits.is_cpu = false;
  for (const auto& [items, units] : {std::pair{1, 1}, {64, 4}, {256, 4}, {512, 16}, {1024, 1}, {1024, 132}}) {
    SCOPED_TRACE(testing::Message() << "work-groups of " << items << " on " << units << " units");
    traits.most_group_items = items;
    traits.units = units;
    const auto device = fresh_device();
    for (unsigned seed = 1; seed <= 40; ++seed) expect_as_reference(device, random_graph(seed), Memory::guarded);
    const ops::Convolution wide{250, {3, 3}, {1, 1}, 1};
    expect_as_reference(device, lone_convolution({36, 23, 22}, wide, ops::Activation::leaky, 2), Memory::guarded);
    EXPECT_EQ(count_kept(*device), 2);
    expect_training_as_on_the_cpu(fresh_device(Use::training), 1);
  }
}

/// With a cache of its own.
class OpenClPrograms : public OpenCl {
 protected:
  // NOLINTBEGIN(concurrency-mt-unsafe): none of our threads runs
  OpenClPrograms() { setenv(kVariable, cache.path().c_str(), 1); }
  ~OpenClPrograms() override { usual_ ? setenv(kVariable, usual_->c_str(), 1) : unsetenv(kVariable); }
  // NOLINTEND(concurrency-mt-unsafe)

  const TemporaryFolder cache;

 private:
  static constexpr const char* kVariable = "NIGHTGLASS_CACHE";
  std::optional<std::string> usual_ = os::environment(kVariable);
};

TEST_F(OpenClPrograms, AreCachedAndRebuiltIfDamaged) {
  const auto builds = [&] {
    const WatchedDriver driver;
    EXPECT_EQ(count_kept(*fresh_device()), 2);
    return driver.calls("clCreateProgramWithSource");
  };
  EXPECT_EQ(builds(), 1);
  EXPECT_EQ(builds(), 0);
  const fs::path file = fs::directory_iterator(cache.path() / "opencl")->path();
  std::string flipped = read_text(file);
  flipped[flipped.size() / 2] ^= 1;
  for (const std::string& damaged : {flipped, flipped.substr(0, 100), std::string()}) {
    cache.write(file, damaged);
    EXPECT_EQ(builds(), 1);
    EXPECT_EQ(builds(), 0);
  }
  traits.description += ", updated";
  EXPECT_EQ(builds(), 1);
  traits.versions += ", with another compiler";
  EXPECT_EQ(builds(), 1);

  WatchedDriver driver;
  driver.fail("clCreateProgramWithBinary", 1, CL_INVALID_BINARY);
  EXPECT_EQ(count_kept(*fresh_device()), 2);
  EXPECT_EQ(driver.calls("clCreateProgramWithSource"), 1);
}

TEST_F(OpenClPrograms, TakeBoundedRoomOnDisk) {
  const fs::path folder = cache.path() / "opencl";
  fs::create_directory(folder);
  for (const int days : {1, 2}) {
    const fs::path file = folder / ("layers-" + std::to_string(days) + ".bin");
    cache.write(file, "");
    fs::resize_file(file, 200 << 20);
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days(days));
  }
  EXPECT_EQ(count_kept(*fresh_device()), 2);
  EXPECT_TRUE(fs::exists(folder / "layers-1.bin"));
  EXPECT_FALSE(fs::exists(folder / "layers-2.bin"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(OpenClPrograms, FailInWordsAndLeakNothing) {
  WatchedDriver driver;
  for (const char* function : {"clCreateContext", "clCreateCommandQueue", "clCreateProgramWithSource", "clBuildProgram",
                               "clGetProgramInfo", "clCreateKernel"}) {
    for (const cl_int code : kCodes) {
      driver.fail(function, 1, code);
      EXPECT_THAT(message_of<Error>([&] { count_kept(*fresh_device()); }), explains(code)) << function;
      EXPECT_EQ(driver.live_objects(), 0) << function;
    }
  }
}

TEST_F(OpenCl, TakesTheUsersLimitOnWorkGroups) {
  // NOLINTBEGIN(concurrency-mt-unsafe): none of our threads runs
  setenv("NIGHTGLASS_OPENCL_GROUP", "16", 1);
  EXPECT_EQ(opencl::list_devices()[0].most_group_items, 16);
  setenv("NIGHTGLASS_OPENCL_GROUP", "few", 1);
  EXPECT_THAT(opencl::list_devices()[0].problem, HasSubstr("NIGHTGLASS_OPENCL_GROUP is \"few\"; expected"));
  unsetenv("NIGHTGLASS_OPENCL_GROUP");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST_F(OpenCl, ListingGoesOnAfterAFailure) {
  WatchedDriver driver;
  for (const cl_int code : kCodes) {
    for (const char* function : {"clGetDeviceIDs", "clGetDeviceInfo", "clGetPlatformInfo"}) {
      driver.fail(function, 1, code);
      EXPECT_THAT(opencl::list_devices(),
                  testing::Contains(testing::Field(&Traits::problem, HasSubstr(" is out of "))));
    }
    driver.fail("clGetPlatformIDs", 1, code);
    EXPECT_THAT(message_of<Error>(opencl::list_devices), HasSubstr("opencl: could not list the platforms"));
  }
  driver.fail("clGetPlatformIDs", 1, -1001);
  EXPECT_THAT(message_of<DeviceError>(opencl::list_devices), HasSubstr("no OpenCL platform was found. Install"));
}

TEST_F(OpenCl, ADeviceThatGivesNoContextCanBePassedOver) {
  WatchedDriver driver;
  driver.fail("clCreateContext", 1, CL_DEVICE_NOT_AVAILABLE);
  EXPECT_THAT(message_of<UnusableDevice>([&] { fresh_device(); }), HasSubstr("could not create a context"));
}

TEST_F(OpenCl, DetectionFailsInWordsAndRecovers) {
  const Image image = scenes(1)[0];
  const Model model = shapes_model();
  const std::vector<Detection> expected = model.detect(image);
  WatchedDriver driver;
  for (const cl_int code : kCodes) {
    for (const char* function :
         {"clSetKernelArg", "clEnqueueNDRangeKernel", "clEnqueueFillBuffer", "clEnqueueReadBuffer"}) {
      driver.fail(function, 1, code);
      EXPECT_THAT(message_of<Error>([&] { model.detect(image); }), explains(code)) << function;
      EXPECT_EQ(model.detect(image), expected) << function;
      EXPECT_EQ(driver.live_objects(), 0) << function;
    }
    for (const char* function : {"clCreateBuffer", "clEnqueueWriteBuffer", "clEnqueueMapBuffer", "clFinish"}) {
      driver.fail(function, 1, code);
      EXPECT_THAT(message_of<Error>(shapes_model), explains(code)) << function;
      EXPECT_EQ(driver.live_objects(), 0) << function;
    }
  }
}

TEST_F(OpenCl, TrainingFailsInWordsAndResumesFromItsCheckpoint) {
  const TemporaryFolder folder;
  const fs::path messy = data_path("messy");
  std::string list;
  for (const char* image : {"0.png", "1.png", "2.png", "3.png"}) list += (messy / "set" / image).string() + "\n";
  const fs::path data =
      folder.write("run.data", "classes=2\nsavelast=2\ntrain=" + folder.write("list.txt", list).string() +
                                   "\nnames=" + (messy / "names/clean.names").string());
  std::string text = deep_cfg();
  const fs::path cfg = folder.write("deep.cfg", text.replace(text.find("batch=16"), 8, "batch=2"));
  TrainOptions options{.trainer = {.device = "opencl", .iterations = 4}, .out = folder.path() / "out"};
  const auto final_weights = [&] { return read_text(train(data, cfg, options).weights); };
  const std::string expected = final_weights();

  std::vector<std::string> functions{
      "clSetKernelArg", "clEnqueueNDRangeKernel", "clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clFlush",
      "clFinish",       "clWaitForEvents"};
  if (traits.shares_host_memory) functions.insert(functions.end(), {"clEnqueueMapBuffer", "clEnqueueUnmapMemObject"});
  WatchedDriver driver;
  for (const std::string& function : functions) {
    for (const cl_int code : kCodes) {
      SCOPED_TRACE(function);
      fs::remove_all(options.out);
      options.resume = false;
      options.progress = [&](const TrainProgress& progress) {
        if (progress.iteration == 2) driver.fail(function, 1, code);
        return true;
      };
      EXPECT_THAT(message_of<Error>(final_weights), explains(code));
      EXPECT_EQ(driver.live_objects(), 0);
      options.resume = true;
      options.progress = [](const TrainProgress& progress) { return progress.iteration > 2; };
      EXPECT_TRUE(final_weights() == expected);
    }
  }
}

TEST_F(OpenCl, AWarmIterationCreatesNothingAndRunsLittleAhead) {
  Lesson lesson(open_device("opencl", "fp32", 1, Use::training), {.largest_size = Size{96, 96}});
  const Model model = shapes_model();
  const Image image = scenes(1)[0];
  const auto iterate = [&](int side) {
    lesson.step(side);
    model.detect(image);
  };
  iterate(64);
  const WatchedDriver driver;
  for (int i = 0; i < 3; ++i) iterate(64);
  EXPECT_EQ(driver.calls("clCreate"), 0);
  EXPECT_LE(driver.longest_run(), 128);
  EXPECT_GT(driver.calls("clWaitForEvents"), 0);
  // Another size takes another queue, and no more.
  for (const int side : {96, 32, 64}) iterate(side);
  EXPECT_EQ(driver.calls("clCreate"), driver.calls("clCreateCommandQueue"));
  EXPECT_EQ(driver.live_objects(), 0);
}

TEST_F(OpenCl, SixteenThreadsGetTheirSingleThreadedResults) {
  const long calls = std::stol(os::environment("NIGHTGLASS_STRESS_CALLS").value_or("64"));
  // Elsewhere, a GPU's batches change the rounding.
  const bool is_exact_in_batches = traits.is_cpu || traits.mma_architecture != 0;
  const Model model = Model::load(data_path("shapes"), {.device = "opencl", .max_batch = is_exact_in_batches ? 0 : 1});
  const std::vector<Image> images = scenes(8);
  std::vector<std::vector<Detection>> expected;
  expected.reserve(images.size());
  for (const Image& image : images) expected.push_back(model.detect(image));
  EXPECT_FALSE(expected[0].empty());

  std::atomic<long> next = 0;
  std::atomic<long> wrong = 0;
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (long call = next++; call < calls; call = next++)
        wrong += model.detect(images[call % 8]) != expected[call % 8];
    });
  }
  threads.clear();
  EXPECT_EQ(wrong, 0);
}

TEST_F(OpenCl, HalfPrecisionReportsItsOverflow) {
  Graph graph({6, 2, 2});
  const ops::Head head{.network = {2, 2}};
  graph.outputs = {graph.add(head, {Graph::kInput}, {graph.add_parameter(constant_parameter({1, 1}))}, 0)};
  const Tensor input{{1, 6, 2, 2}, std::vector<float>(24, 1e5F)};
  EXPECT_THAT(message_of<DeviceError>([&] { detect_with_graph({"opencl", "fp16"}, graph, 0, input, {0.5F, 0.5F}); }),
              HasSubstr("Use precision fp32"));

  const Model model = Model::load(data_path("shapes"), {.device = "opencl", .precision = "fp16"});
  const Shape shape = model.info().input;
  const std::vector<float> values(elements(shape), 1e5F);
  const TensorView huge{values.data(), {1, shape.channels, shape.height, shape.width}};
  EXPECT_THAT(message_of<DeviceError>([&] { model.forward(huge); }), HasSubstr("Use precision fp32"));
}

TEST_F(OpenCl, ExplainsItselfInTheChildOfAFork) {
  std::optional<Model> model = shapes_model();
  const Image image = scenes(1)[0];
  model->detect(image);
  const pid_t process = fork();
  if (process == 0) {
    alarm(60);  // a hang becomes a failure
    const bool told = message_of<DeviceError>([&] { model->detect(image); }).find("spawn") != std::string::npos &&
                      message_of<DeviceError>(shapes_model).find("spawn") != std::string::npos;
    model.reset();
    _exit(told && !Model::load(data_path("shapes"), {.device = "cpu"}).detect(image).empty() ? 0 : 1);
  }
  int status = -1;
  waitpid(process, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(OpenCl, LetsTheProcessExitWhileThreadsAreCalling) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto exit_mid_call = [] {
    static std::atomic<int> calls = 0;
    const auto call_for_ever = [model = shapes_model(), image = scenes(1)[0]] {
      for (;; ++calls) message_of<DeviceError>([&] { model.detect(image); });
    };
    for (int i = 0; i < 4; ++i) std::thread(call_for_ever).detach();
    while (calls < 8) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::exit(7);  // NOLINT(concurrency-mt-unsafe): the point of the test
  };
  EXPECT_EXIT(exit_mid_call(), testing::ExitedWithCode(7), "^$");
}

/// NIGHTGLASS_SOAK is "DATA CFG ITERATIONS OUT". See docs/opencl.md.
TEST_F(OpenCl, TrainsInFlatMemory) {
  std::istringstream words(os::environment("NIGHTGLASS_SOAK").value_or(""));
  fs::path data;
  fs::path cfg;
  int iterations = 0;
  TrainOptions options{.trainer = {.device = "opencl"}, .overwrite = true};
  if (!(words >> data >> cfg >> iterations >> options.out)) GTEST_SKIP() << "needs NIGHTGLASS_SOAK";
  options.trainer.iterations = iterations;

  const WatchedDriver driver;
  const auto start = std::chrono::steady_clock::now();
  // The most in each quarter. The first is the warm-up.
  std::array<std::int64_t, 4> resident{};
  std::array<long, 4> objects{};
  options.started = [](const TrainStart& run) {
    std::printf("%d subdivisions, %zu MiB on the device\n", run.info.subdivisions, run.info.bytes >> 20);
  };
  options.progress = [&](const TrainProgress& now) {
    const std::size_t quarter = (now.iteration - 1) * 4 / iterations;
    resident[quarter] = std::max(resident[quarter], resident_bytes());
    objects[quarter] = std::max(objects[quarter], driver.live_objects());
    if (now.iteration % std::max(iterations / 20, 1) != 0) return true;
    std::printf("%5ld: %6.1f s, loss %7.3f, %5ld MiB resident, %ld live objects, %ld buffers and programs ever\n",
                now.iteration, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                now.average_loss, resident_bytes() >> 20, driver.live_objects(),
                driver.calls("clCreateBuffer") + driver.calls("clCreateProgram"));
    return std::fflush(stdout) == 0;
  };
  train(data, cfg, options);
  EXPECT_LE(objects[3], std::max(objects[0], objects[1]));
  EXPECT_LE(resident[3], std::max(resident[0], resident[1]) / 100 * 105);
}

}  // namespace
}  // namespace nightglass::test
