#pragma once

// Between NumPy's arrays and the library's images and tensors, with no copy in either direction.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <functional>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "nightglass/image.h"
#include "nightglass/model.h"
#include "nightglass/tensor.h"

namespace nightglass::python {

namespace nb = nanobind;

/// Height x width x channels of uint8, uint16 or float32, with any strides.
using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::device::cpu>;
template <class T>
using Contiguous = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
using NumpyArray = nb::ndarray<nb::numpy>;

/// The same in a GPU's memory, from a DLPack capsule. It may lack the axis of the channels.
struct CudaImage {
  nb::ndarray<nb::ro> pixels;
  bool bgr;
  std::uintptr_t stream;
};

inline ImageView image_view(const auto& pixels, bool bgr) {
  const bool has_channels = pixels.ndim() == 3;
  const auto bytes = static_cast<std::ptrdiff_t>(pixels.itemsize());
  return {.data = pixels.data(),
          .width = static_cast<int>(pixels.shape(1)),
          .height = static_cast<int>(pixels.shape(0)),
          .channels = has_channels ? static_cast<int>(pixels.shape(2)) : 1,
          .sample = bytes == 1 ? Sample::uint8 : (bytes == 2 ? Sample::uint16 : Sample::float32),
          .bgr = bgr,
          .strides =
              Strides{pixels.stride(0) * bytes, pixels.stride(1) * bytes, has_channels ? pixels.stride(2) * bytes : 0}};
}

inline ImageView image_view(const CudaImage& image) {
  ImageView view = image_view(image.pixels, image.bgr);
  view.cuda = CudaMemory{reinterpret_cast<void*>(image.stream)};  // NOLINT(performance-no-int-to-ptr)
  return view;
}

inline TensorView tensor_view(const Contiguous<float>& array) {
  return {array.data(), {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
}

/// Moves `value` into a Python object that frees it.
template <class T>
std::pair<T*, nb::capsule> hand_over(T value) {
  auto held = std::make_unique<T>(std::move(value));
  nb::capsule owner(held.get(), [](void* pointer) noexcept { delete static_cast<T*>(pointer); });
  return {held.release(), std::move(owner)};
}

template <class T>
NumpyArray to_numpy(std::vector<T> values, const std::vector<std::size_t>& shape) {
  values.reserve(1);  // an empty array needs an address too
  const auto [held, owner] = hand_over(std::move(values));
  return {held->data(), shape.size(), shape.data(), owner, nullptr, nb::dtype<T>()};
}

struct UnclearedTensor {
  std::vector<std::size_t> shape;
  std::unique_ptr<float[]> values;  // NOLINT(modernize-avoid-c-arrays): a vector would clear them

  explicit UnclearedTensor(const std::vector<std::int64_t>& sizes)
      : shape(sizes.begin(), sizes.end()),
        values(new float[std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies())]) {}
};

inline NumpyArray to_numpy(UnclearedTensor tensor) {
  const auto [held, owner] = hand_over(std::move(tensor));
  return {held->values.get(), held->shape.size(), held->shape.data(), owner, nullptr, nb::dtype<float>()};
}

/// The array is writable, so `image` must be the only owner of its pixels.
inline NumpyArray to_numpy(Image image) {
  const auto [held, owner] = hand_over(std::move(image));
  const ImageView& view = held->view();
  const nb::dlpack::dtype type = view.sample == Sample::uint8    ? nb::dtype<std::uint8_t>()
                                 : view.sample == Sample::uint16 ? nb::dtype<std::uint16_t>()
                                                                 : nb::dtype<float>();
  const std::ptrdiff_t bytes = type.bits / 8;
  const std::ptrdiff_t pixel = view.channels * bytes;
  const Strides strides = view.strides.value_or(Strides{view.width * pixel, pixel, bytes});
  return {const_cast<void*>(view.data),
          {static_cast<std::size_t>(view.height), static_cast<std::size_t>(view.width),
           static_cast<std::size_t>(view.channels)},
          owner,
          {strides.row / bytes, strides.pixel / bytes, strides.channel / bytes},
          type};
}

inline Resize to_resize(bool opencv) {
  return opencv ? Resize::opencv : Resize::darknet;
}

inline NumpyArray to_boxes(const std::vector<Detection>& found) {
  std::vector<float> boxes;
  boxes.reserve(4 * found.size());
  for (const auto& [class_id, name, score, box] : found)
    boxes.insert(boxes.end(), {box.left, box.top, box.width, box.height});
  return to_numpy(std::move(boxes), {found.size(), 4});
}

/// Boxes, scores and classes.
inline nb::tuple to_columns(const std::vector<Detection>& found) {
  std::vector<float> scores;
  std::vector<std::int32_t> class_ids;
  for (const auto& [class_id, name, score, box] : found) {
    scores.push_back(score);
    class_ids.push_back(class_id);
  }
  return nb::make_tuple(to_boxes(found), to_numpy(std::move(scores), {found.size()}),
                        to_numpy(std::move(class_ids), {found.size()}));
}

}  // namespace nightglass::python
