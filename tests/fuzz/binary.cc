// The same bytes as a picture, as EXIF data, as a .npy file and as the state of a training run.

#include "harness.h"
#include "media/codecs.h"
#include "media/raster.h"
#include "nightglass/tensor.h"
#include "train/checkpoint.h"

namespace nightglass::fuzz {

void test_one(std::string_view bytes) {
  constexpr const char* kName = "a.bin";
  attempt(kName, [&] {
    const Image image = Image::decode(std::as_bytes(std::span(bytes)), {}, kName);
    const bool is_small = std::int64_t{image.width()} * image.height() <= 1 << 14;
    if (is_small && image.view().channels <= 4) to_rgb8(image);  // reads every pixel
  });

  const int orientation = exif_orientation({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
  require(orientation >= 1 && orientation <= 8, "there is no such orientation");

  attempt(kName, [&] {
    const std::vector<std::byte> written = Checkpoint::read(in_memory(kName, bytes)).encode();
    require(Checkpoint::read(InputFile::from_memory(kName, written)).encode() == written,
            "a state changes when it is written again");
  });

  if (!bytes.starts_with("\x93")) return;  // the disk is slow
  attempt(kName, [&] { static_cast<void>(TensorView(Tensor::read(on_disk(kName, bytes)))); });
}

}  // namespace nightglass::fuzz
