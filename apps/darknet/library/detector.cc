// The calls of Darknet's yolo_v2_class.hpp, which C# wrappers use. They share one detector in a process.

#include <cmath>
#include <cstring>
#include <mutex>

#include "command/boxes.h"
#include "device.h"
#include "library/c_api.h"
#include "library/network.h"

namespace nightglass::compat {
namespace {

/// A call works on its own copy of the pointer, so the detector may be replaced meanwhile.
class Detector {
 public:
  std::shared_ptr<const Model> load() {
    const std::lock_guard lock(mutex_);
    return model_;
  }

  void store(std::shared_ptr<const Model> model) {
    const std::lock_guard lock(mutex_);
    model_.swap(model);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const Model> model_;
};

unsigned whole_pixels(double fraction, int extent) {
  return static_cast<unsigned>(std::fmin(std::fmax(fraction * extent, 0), UINT32_MAX));
}

/// Returns the number of boxes, which may be more than fit.
int detect_into(abi::PixelBoxes& boxes, const Image& image) {
  const std::shared_ptr<const Model> model = global<Detector>().load();
  if (!model) throw ArgumentError("there is no detector. Call init first");
  const Prediction prediction = model->predict(image, {.letterbox = false});
  int count = 0;
  for (const auto& [box, objectness, scores] : apply_nms(prediction.decode({.threshold = 0.2F}), {.nms = 0.4F})) {
    if (++count > std::ssize(boxes)) continue;
    const auto best = std::ranges::max_element(scores);
    boxes[count - 1] = {.left = whole_pixels(box.x - box.width / 2., image.width()),
                        .top = whole_pixels(box.y - box.height / 2., image.height()),
                        .width = whole_pixels(box.width, image.width()),
                        .height = whole_pixels(box.height, image.height()),
                        .score = *best,
                        .class_id = static_cast<unsigned>(best - scores.begin()),
                        .position = {NAN, NAN, NAN}};
  }
  return count;
}

}  // namespace

/// Older callers pass no batch.
DARKNET_API int init(const char* cfg, const char* weights, int gpu, int /*batch*/) {
  return guarded_or_minus_one(__func__, [&] {
    global<Detector>().store(std::make_shared<const Model>(load_model(cfg, weights, gpu)));
    return 1;
  });
}

DARKNET_API int dispose() {
  global<Detector>().store(nullptr);
  return 1;
}

DARKNET_API int detect_image(const char* path, abi::PixelBoxes* boxes) {
  return guarded_or_minus_one(__func__, [&] {
    return detect_into(*required(boxes, "the container"), Image::read(required(path, "the path")));
  });
}

DARKNET_API int detect_mat(const std::byte* file, std::size_t size, abi::PixelBoxes* boxes) {
  return guarded_or_minus_one(__func__, [&] {
    return detect_into(*required(boxes, "the container"), Image::decode({required(file, "the data"), size}));
  });
}

DARKNET_API int get_device_count() {
  return guarded_or_minus_one(__func__, [] {
    const auto count = static_cast<int>(cuda_devices().size());
    return count > 0 ? count : -1;
  });
}

DARKNET_API int get_device_name(int gpu, char* name) {
  return guarded_or_minus_one(__func__, [&] {
    const std::vector<DeviceInfo> gpus = cuda_devices();
    if (gpu < 0 || gpu >= std::ssize(gpus)) return -1;
    const std::string model = gpus[gpu].description.substr(0, gpus[gpu].description.find(','));
    std::memcpy(required(name, "the buffer"), model.c_str(), model.size() + 1);
    return 1;
  });
}

DARKNET_API bool built_with_cuda() {
  return get_device_count() > 0;
}

DARKNET_API bool built_with_cudnn() {
  return false;
}

/// Wrappers ask this to learn whether `detect_mat` works.
DARKNET_API bool built_with_opencv() {
  return true;
}

}  // namespace nightglass::compat
