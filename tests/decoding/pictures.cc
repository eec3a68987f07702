#include "decoding/pictures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>

// It needs <cstdio>.
#include <jpeglib.h>

#include "media/codecs.h"
#include "media/image_file.h"

namespace nightglass::test {
namespace {

std::vector<std::uint8_t> patches(Size size, int channels, std::mt19937& random) {
  const int side = between(random, 5, 60);
  std::vector<std::uint8_t> pixels;
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width * channels; ++x) {
      const int patch = (x / channels / side * 5 + y / side * 3) % 7;
      const int ramp = x / channels * (1 + x % channels) + y * patch;
      pixels.push_back(patch == 0 ? random() : (patch < 3 ? 255 * ((patch + x % channels) % 2) : ramp + random() % 8));
    }
  }
  return pixels;
}

}  // namespace

int between(std::mt19937& random, int low, int high) {
  return std::uniform_int_distribution(low, high)(random);
}

JpegFile make_jpeg(const JpegKind& kind, std::mt19937& random) {
  jpeg_compress_struct codec{};
  jpeg_error_mgr errors{};
  codec.err = jpeg_std_error(&errors);
  jpeg_create_compress(&codec);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &bytes, &size);
  codec.image_width = kind.size.width;
  codec.image_height = kind.size.height;
  codec.input_components = kind.components;
  codec.in_color_space = kind.components == 1 ? JCS_GRAYSCALE : (kind.components == 3 ? JCS_RGB : JCS_CMYK);
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, kind.quality, TRUE);
  codec.comp_info->h_samp_factor = kind.luma.width;
  codec.comp_info->v_samp_factor = kind.luma.height;
  codec.restart_interval = kind.restart_interval;
  codec.optimize_coding = kind.own_codes ? TRUE : FALSE;
  if (kind.progressive) jpeg_simple_progression(&codec);
  jpeg_start_compress(&codec, TRUE);
  std::array<JOCTET, 28> exif{'E', 'x', 'i', 'f', 0, 0, 'I', 'I', 42, 0, 8, 0, 0, 0, 1, 0, 0x12, 1, 3, 0, 1};
  exif[24] = kind.orientation;
  jpeg_write_marker(&codec, JPEG_APP0 + 1, exif.data(), exif.size());
  std::vector<std::uint8_t> pixels = patches(kind.size, kind.components, random);
  for (std::size_t y = 0; y < codec.image_height; ++y) {
    JSAMPROW row = &pixels[y * kind.size.width * kind.components];
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  jpeg_destroy_compress(&codec);
  const std::span<const std::byte> written = std::as_bytes(std::span(bytes, size));
  JpegFile file(written.begin(), written.end());
  std::free(bytes);
  return file;
}

JpegKind random_kind(std::mt19937& random, int longest_side) {
  return {.size = {between(random, 5, longest_side), between(random, 1, longest_side)},
          .luma = {between(random, 1, 2), between(random, 1, 2)},
          .components = between(random, 0, 5) == 0 ? 1 : 3,
          .quality = std::min(between(random, 5, 115), 100),
          .restart_interval = between(random, 0, 1) * between(random, 0, 9),
          .own_codes = between(random, 0, 1) == 0,
          .orientation = between(random, 1, 8)};
}

JpegFile damaged(JpegFile file, std::mt19937& random) {
  const int last = static_cast<int>(file.size()) - 1;
  for (int changes = between(random, 1, 2); changes > 0; --changes) {
    file[std::max(between(random, 2, last), between(random, 2, last))] ^=
        static_cast<std::byte>(between(random, 1, 255));
  }
  return file;
}

Image read_deferred(std::span<const std::byte> file) {
  return decode_image(file, {}, "image bytes", nullptr, std::make_shared<std::atomic<bool>>());
}

Image random_yuv(std::mt19937& random) {
  const Size size{2 * between(random, 1, 90), 2 * between(random, 1, 90)};
  const std::ptrdiff_t stride = size.width + between(random, 0, 9);
  const std::ptrdiff_t plane = stride * size.height;
  auto bytes = std::make_shared<std::vector<std::uint8_t>>(3 * plane);
  std::ranges::generate(*bytes, std::ref(random));
  const YuvPlanes yuv{{bytes->data(), bytes->data() + plane, bytes->data() + 2 * plane},
                      {stride, stride, stride},
                      between(random, 0, 1) == 0,
                      {16, 9539, 13075, -3209, -6660, 16525}};
  const int orientation = between(random, 1, 8);
  const auto decode = [size, stride, bytes, yuv, orientation] {
    Raster rgb(size, 3);
    const auto times = [](int value, int factor) { return std::floor(value * factor / 8192.0); };
    for (int y = 0; y < size.height; ++y) {
      std::uint8_t* out = rgb.row(y);
      for (int x = 0; x < size.width; ++x) {
        const std::ptrdiff_t at = (yuv.halves_rows ? y / 2 : y) * stride + x / 2;
        const int u = yuv.planes[1][at] - 128;
        const int v = yuv.planes[2][at] - 128;
        for (const double chroma : {times(v, 13075), times(u, -3209) + times(v, -6660), times(u, 16525)}) {
          *out++ =
              static_cast<std::uint8_t>(std::clamp(times((*bytes)[y * stride + x] - 16, 9539) + chroma, 0.0, 255.0));
        }
      }
    }
    return turn_upright(std::move(rgb).finish(), orientation);
  };
  return DeferredPixels::image({size, orientation, yuv}, decode, std::make_shared<std::atomic<bool>>());
}

Frame coded_frame(const Image& image, const Shape& input, Fit fit, Resize resize) {
  const ops::Pixels pixels{.size = {image.width(), image.height()}, .channels = input.channels};
  Frame frame = make_frame(pixels, {input.width, input.height}, fit, resize);
  frame.coded = &DeferredPixels::of(image)->coded();
  return frame;
}

}  // namespace nightglass::test
