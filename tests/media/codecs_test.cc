#include <gmock/gmock.h>
#include <png.h>
#include <tiffio.h>
#include <webp/encode.h>

#include <array>
#include <cmath>
#include <random>
#include <thread>

#include "nightglass/error.h"
#include "nightglass/image.h"
#include "nightglass/video.h"
#include "samples.h"
#include "support/files.h"

namespace nightglass::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string messy(const std::string& name) {
  return read_text(data_path("messy/images") / name);
}

Image decode(const std::string& bytes, const ReadOptions& options = {}) {
  // A block of the exact length, so that the sanitizer sees any read past the end.
  const std::vector<char> exact(bytes.begin(), bytes.end());
  return Image::decode(std::as_bytes(std::span(exact)), options, "picture");
}

std::string error_of(const std::string& bytes) {
  return message_of<InputError>([&] { decode(bytes); });
}

/// In steps of 1/255.
double mean_difference(const ImageView& a, const ImageView& b) {
  if (a.width != b.width || a.height != b.height) return 255;
  const std::vector<float> first = samples_of(a, 3);
  const std::vector<float> second = samples_of(b, 3);
  double sum = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    sum += std::abs(first[i] / ops::white_level(a.sample) - second[i] / ops::white_level(b.sample));
  }
  return 255 * sum / static_cast<double>(first.size());
}

std::string little(std::size_t value, int bytes) {
  std::string result;
  for (int i = 0; i < bytes; ++i) result += static_cast<char>(value >> (8 * i));
  return result;
}

std::string exif(int orientation) {
  return "II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s + little(orientation, 4) + little(0, 4);
}

/// A 3x2 picture. The EXIF block follows the pixels.
std::string png(int colour_type, int bits, std::string pixels, int orientation = 1) {
  std::string file;
  png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(writer);
  const auto append = [](png_structp from, png_bytep bytes, std::size_t count) {
    static_cast<std::string*>(png_get_io_ptr(from))->append(bytes, bytes + count);
  };
  png_set_write_fn(writer, &file, append, [](png_structp) {});
  png_set_IHDR(writer, info, 3, 2, bits, colour_type, PNG_INTERLACE_ADAM7, 0, 0);
  png_write_info(writer, info);
  auto* first = reinterpret_cast<png_bytep>(pixels.data());
  std::array rows{first, first + pixels.size() / 2};
  png_write_image(writer, rows.data());
  const std::string block = exif(orientation);
  png_write_chunk(writer, reinterpret_cast<png_const_bytep>("eXIf"), reinterpret_cast<png_const_bytep>(block.data()),
                  block.size());
  png_write_end(writer, nullptr);
  png_destroy_write_struct(&writer, &info);
  return file;
}

/// A 3x2 picture, without loss.
std::string webp(const std::string& rgba, int orientation = 1) {
  std::uint8_t* bytes = nullptr;
  const auto length = WebPEncodeLosslessRGBA(reinterpret_cast<const std::uint8_t*>(rgba.data()), 3, 2, 12, &bytes);
  const std::string pixels(bytes + 12, bytes + length);
  WebPFree(bytes);
  const std::string body = "WEBPVP8X" + little(10, 4) + little(0x18, 4) + little(2, 3) + little(1, 3) + pixels +
                           "EXIF" + little(exif(1).size(), 4) + exif(orientation);
  return "RIFF" + little(body.size(), 4) + body;
}

struct TiffForm {
  int photometric = PHOTOMETRIC_RGB;
  int channels = 3;
  int bits = 8;
  bool planar = false;
  bool tiled = false;
  int orientation = 1;
  Size size{21, 19};
  const char* mode = "w";
};

/// The samples count up from 1 in reading order, and wrap round at the bit depth.
std::string tiff(const TiffForm& form) {
  const TemporaryFolder folder;
  TIFF* out = TIFFOpen((folder.path() / "t").c_str(), form.mode);
  const Size block{form.tiled ? 16 : form.size.width, 16};
  TIFFSetField(out, TIFFTAG_IMAGEWIDTH, form.size.width);
  TIFFSetField(out, TIFFTAG_IMAGELENGTH, form.size.height);
  TIFFSetField(out, TIFFTAG_SAMPLESPERPIXEL, form.channels);
  TIFFSetField(out, TIFFTAG_BITSPERSAMPLE, form.bits);
  TIFFSetField(out, TIFFTAG_PHOTOMETRIC, form.photometric);
  TIFFSetField(out, TIFFTAG_ORIENTATION, form.orientation);
  TIFFSetField(out, TIFFTAG_COMPRESSION, COMPRESSION_LZW);
  TIFFSetField(out, TIFFTAG_PLANARCONFIG, form.planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
  TIFFSetField(out, form.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, block.height);
  if (form.tiled) TIFFSetField(out, TIFFTAG_TILEWIDTH, block.width);
  if (form.photometric == PHOTOMETRIC_PALETTE) {
    std::array<std::uint16_t, 256> ramp{};
    for (int i = 0; i < 256; ++i) ramp[i] = i * 257;
    TIFFSetField(out, TIFFTAG_COLORMAP, ramp.data(), ramp.data(), ramp.data());
  }

  const int together = form.planar ? 1 : form.channels;
  for (int plane = 0, index = 0; plane < form.channels; plane += together) {
    for (int top = 0; top < form.size.height; top += block.height) {
      for (int left = 0; left < form.size.width; left += block.width) {
        std::string bytes;
        for (int i = 0; i < block.width * block.height * together; ++i) {
          const int pixel = (top + i / together / block.width) * form.size.width + left + i / together % block.width;
          bytes += little(1 + pixel * form.channels + plane + i % together, form.bits / 8);
        }
        const auto write = form.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip;
        write(out, index++, bytes.data(), static_cast<tmsize_t>(bytes.size()));
      }
    }
  }
  TIFFClose(out);
  return read_text(folder.path() / "t");
}

/// `tables` is the palette or the masks.
std::string bmp(Size size, int bits, int compression, const std::string& tables, const std::string& data) {
  return "BM" + little(0, 8) + little(54 + tables.size(), 4) + little(40, 4) + little(size.width, 4) +
         little(size.height, 4) + little(1, 2) + little(bits, 2) + little(compression, 4) + std::string(20, '\0') +
         tables + data;
}

std::string grey_palette() {
  return "\0\0\0\0\x0a\x0a\x0a\0\x14\x14\x14\0"s;
}

std::vector<std::string> one_of_each_format() {
  return {messy("clean.jpg"),
          messy("progressive.jpg"),
          messy("cmyk.jpg"),
          messy("palette.png"),
          png(PNG_COLOR_TYPE_GRAY, 16, "abcdefghijkl", 6),
          webp(std::string(24, 'w'), 5),
          tiff({.tiled = true}),
          tiff({.photometric = PHOTOMETRIC_PALETTE, .channels = 1}),
          bmp({1, 2}, 32, 0, "", "abcdefgh"),
          bmp({4, 1}, 8, 1, grey_palette(), "\0\x04\x01\x02\x01\x02\0\x01"s),
          "P6 2 1 999\n\0a\0b\0c\0d\0e\0f"s};
}

TEST(Decoding, MessyTwinsMatch) {
  struct Twin {
    const char* name;
    const char* clean;
    double tolerance;
  };
  constexpr double kExact = 1e-4;
  for (const auto& [name, clean, tolerance] :
       {Twin{"alpha.png", "clean.png", kExact}, Twin{"palette.png", "clean.png", kExact},
        Twin{"rgb16.png", "clean.png", kExact}, Twin{"plain.tif", "clean.png", kExact},
        Twin{"gray.png", "gray-as-rgb.png", kExact}, Twin{"gray16.png", "gray-as-rgb.png", kExact},
        Twin{"clean.jpg", "clean.png", 2}, Twin{"progressive.jpg", "clean.jpg", kExact},
        Twin{"cmyk.jpg", "clean.jpg", 2}, Twin{"exif-3.jpg", "clean.jpg", 2}, Twin{"exif-6.jpg", "clean.jpg", 2},
        Twin{"exif-8.jpg", "clean.jpg", 2}}) {
    EXPECT_LE(mean_difference(Image::read(data_path("messy/images") / name), decode(messy(clean))), tolerance) << name;
  }
}

TEST(Decoding, PngKeepsItsSamples) {
  EXPECT_THAT(samples_of(decode(png(PNG_COLOR_TYPE_GRAY, 16, "\0\1\1\0\1\2\xff\xff\0\0\x80\0"s))),
              ElementsAre(1, 256, 258, 65535, 0, 32768));
  EXPECT_THAT(samples_of(decode(png(PNG_COLOR_TYPE_GRAY, 2, "\x18\xe4"))), ElementsAre(0, 85, 170, 255, 170, 85));
  EXPECT_THAT(samples_of(decode(png(PNG_COLOR_TYPE_GRAY_ALPHA, 8, "\1\0\2\0\3\0\4\x80\5\x80\6\xff"s)), 1),
              ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Decoding, TiffKeepsItsSamplesInEveryLayout) {
  for (const TiffForm& form :
       {TiffForm{}, TiffForm{.tiled = true}, TiffForm{.channels = 4, .planar = true},
        TiffForm{.bits = 16, .mode = "wb"}, TiffForm{.bits = 16, .planar = true, .tiled = true, .mode = "w8"},
        TiffForm{.photometric = PHOTOMETRIC_MINISBLACK, .channels = 7},
        TiffForm{.photometric = PHOTOMETRIC_MINISWHITE, .channels = 1, .bits = 16}}) {
    const int white = (1 << form.bits) - 1;
    std::vector<float> expected;
    for (int i = 1; i <= form.size.width * form.size.height * form.channels; ++i) {
      expected.push_back(static_cast<float>((form.photometric == PHOTOMETRIC_MINISWHITE ? ~i : i) & white));
    }
    EXPECT_EQ(samples_of(decode(tiff(form))), expected) << form.channels << " channels of " << form.bits << " bits";
  }
}

TEST(Decoding, BmpAndPnm) {
  const std::vector<std::pair<std::string, std::vector<float>>> cases{
      {bmp({1, 2}, 24, 0, "", "\1\2\3_\4\5\6_"), {6, 5, 4, 3, 2, 1}},
      {bmp({1, -2}, 32, 0, "", "\1\2\3\0\4\5\6\0"s), {3, 2, 1, 6, 5, 4}},
      {bmp({2, 1}, 16, 0, "", "\0\x7c\x1f\0"s), {255, 0, 0, 0, 0, 255}},
      {bmp({1, 1}, 16, 3, little(0xf800, 4) + little(0x7e0, 4) + little(0x1f, 4), "\xe0\x07__"), {0, 255, 0}},
      {bmp({3, 1}, 1, 0, "\1\2\3\0\4\5\6\0"s, "\xa0___"), {6, 5, 4, 3, 2, 1, 6, 5, 4}},
      {bmp({3, 2}, 8, 1, grey_palette(), "\0\3\0\1\2_\0\0\0\2\1\0\2\2\0\1"s), {0, 20, 20, 0, 10, 20}},
      {bmp({3, 1}, 4, 2, grey_palette(), "\3\x12\0\1"s), {10, 20, 10}},
      {"P2 # a comment\n2 1\n255\n7   200", {7, 200}},
      {"P3 1 1 15 0 5 15\n", {0, 21845, 65535}},
      {"P5\n2 1\n255\n\n ", {10, 32}},
      {"P5\r\n2 1\r\n255\r\n\1\2", {1, 2}},
      {"P6 1 1 65535 \1\0\0\1\xff\xff"s, {256, 1, 65535}}};
  for (const auto& [file, expected] : cases) EXPECT_EQ(samples_of(decode(file)), expected);
}

TEST(Decoding, AllOrientationsInAllFormats) {
  const std::vector<std::vector<float>> seen{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                             {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                             {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    TiffForm grey{.photometric = PHOTOMETRIC_MINISBLACK, .channels = 1, .orientation = orientation, .size = {3, 2}};
    TiffForm palette = grey;
    palette.photometric = PHOTOMETRIC_PALETTE;
    for (const std::string& file : {png(PNG_COLOR_TYPE_GRAY, 8, "\1\2\3\4\5\6", orientation), tiff(grey), tiff(palette),
                                    webp("\1\1\1@\2\2\2@\3\3\3@\4\4\4@\5\5\5@\6\6\6@", orientation)}) {
      SCOPED_TRACE(file.substr(0, 2) + std::to_string(orientation));
      EXPECT_EQ(decode(file).width(), orientation < 5 ? 3 : 2);
      EXPECT_EQ(samples_of(decode(file), 1), seen[orientation - 1]);
      EXPECT_EQ(samples_of(decode(file, {.ignore_exif = true}), 1), seen[0]);
    }
  }
  EXPECT_EQ(decode(messy("exif-6.jpg"), {.ignore_exif = true}).width(), 96);
}

TEST(Decoding, HarmlessFaultsAreAccepted) {
  const std::string clean = messy("clean.jpg");
  const std::string bad_exif = "\xff\xe1\0\x10"s + "Exif\0\0MM\0*\xff\xff\xff\xff"s;
  for (const std::string& file : {std::string(clean).insert(clean.find("\xff\xdb"), "stray"), clean + "trailer",
                                  clean.substr(0, clean.size() - 2), std::string(clean).insert(2, bad_exif)}) {
    EXPECT_EQ(samples_of(decode(file)), samples_of(decode(clean)));
  }
}

TEST(Decoding, ErrorsNameTheFileAndTheReason) {
  std::string flipped = messy("clean.png");
  flipped[flipped.size() / 2] ^= 1;
  const std::vector<std::pair<std::string, std::string>> cases{
      {messy("cut-short.jpg"), "cut short"},
      {messy("cut-short.jpg") + "\xff\xd9", "damaged JPEG"},
      {messy("cut-short.jpg") + std::string(20000, '\0'), "cut short"},
      {messy("clean.jpg").substr(0, messy("clean.jpg").size() - 4), "cut short"},
      {messy("progressive.jpg").substr(0, messy("progressive.jpg").rfind("\xff\xc4")), "cut short"},
      {messy("cut-short.png"), "cut short"},
      {flipped, "damaged PNG"},
      {messy("empty.jpg"), "is empty"},
      {messy("web-page.jpg"), "HTML"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\0\0\0\x18"s + "ftypheic", "HEIC image, which cannot be read. Convert"},
      {"\0\0\0\x18"s + "ftypavif", "AVIF"},
      {"\0\0\0\x18"s + "ftypisom", "video"},
      {"GIF89a", "GIF"},
      {"hello", "not an image"},
      {"P5 100000 100000 255\n", "the limit is"},
      {"P5 0 4 255\n", "its size is 0x4"},
      {"P2 1 1 9 10", "above its white level"},
      {bmp({1, 1}, 8, 0, grey_palette(), "\3___"), "colour 3 of a palette of 3"},
      {bmp({1, 1}, 24, 4, "", "____"), "not supported"}};
  for (const auto& [file, reason] : cases)
    EXPECT_THAT(error_of(file), AllOf(StartsWith("picture: "), HasSubstr(reason)));
  EXPECT_THAT(message_of<InputError>([] { Image::read("gone.png"); }), StartsWith("gone.png: cannot be read"));
}

TEST(Decoding, ACallerMayLowerTheLimitOnPixels) {
  for (const char* name : {"clean.png", "clean.jpg", "plain.tif"}) {
    const Image picture = decode(messy(name));
    const int pixels = picture.width() * picture.height();
    EXPECT_NO_THROW(decode(messy(name), {.max_pixels = pixels}));
    EXPECT_THAT(message_of<InputError>([&] { decode(messy(name), {.max_pixels = pixels - 1}); }),
                HasSubstr("the limit is " + std::to_string(pixels - 1)));
  }
  EXPECT_THAT(message_of<InputError>([] { decode("P5 100000 100000 255\n", {.max_pixels = INT64_MAX}); }),
              HasSubstr("the limit is 268435456"));
  EXPECT_THROW(decode(messy("clean.png"), {.max_pixels = 0}), ArgumentError);
}

TEST(Encoding, AJpegInMemoryHasTheQualityAskedFor) {
  const Image picture = decode(messy("clean.png"));
  const std::vector<std::byte> best = to_jpeg(picture, 100);
  EXPECT_LT(to_jpeg(picture, 20).size(), best.size() / 2);
  EXPECT_THAT(samples_of(Image::decode(best)), testing::Pointwise(testing::FloatNear(4), samples_of(picture)));
  EXPECT_THROW(to_jpeg(picture, 0), ArgumentError);
}

TEST(Decoding, ACutFileIsRefusedOrComplete) {
  for (const std::string& file : one_of_each_format()) {
    const std::vector<float> whole = samples_of(decode(file));
    for (std::size_t length = 0; length < file.size(); length += 1 + file.size() / 100) {
      if (error_of(file.substr(0, length)).starts_with("picture: ")) continue;
      EXPECT_EQ(samples_of(decode(file.substr(0, length))), whole) << file.substr(0, 2) << " cut at " << length;
    }
  }
}

TEST(Decoding, DamageOnManyThreadsGivesQuietErrors) {
  const std::vector<std::string> files = one_of_each_format();
  std::vector<int> refused(files.size());
  testing::internal::CaptureStderr();
  {
    std::vector<std::jthread> threads;
    threads.reserve(files.size());
    for (std::size_t i = 0; i < files.size(); ++i) {
      threads.emplace_back([&, i] {
        std::mt19937 random(i);
        for (int round = 0; round < 150; ++round) {
          std::string file = files[i];
          file[random() % file.size()] = static_cast<char>(random());
          refused[i] += error_of(file).starts_with("picture: ") ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(refused, testing::Each(testing::Gt(0)));
}

TEST(Writing, WhatIsWrittenReadsBack) {
  const TemporaryFolder folder;
  const Image original = decode(messy("rgb16.png"));
  for (const auto& [name, tolerance] : {std::pair{"a.png", 1e-4}, {"a.ppm", 1e-4}, {"a.JPG", 2}, {"a.webp", 3}}) {
    original.write(folder.path() / name);
    EXPECT_LE(mean_difference(Image::read(folder.path() / name), original), tolerance) << name;
  }
}

TEST(Writing, FailuresLeaveNoFile) {
  const TemporaryFolder folder;
  const std::vector<std::uint8_t> row(70'000);
  const Image wide({.data = row.data(), .width = 70'000, .height = 1, .channels = 1});
  EXPECT_THROW(wide.write(folder.path() / "a.gif"), ArgumentError);
  for (const char* name : {"a.jpg", "a.webp", "absent/a.png"}) {
    EXPECT_THAT(message_of<OutputError>([&] { wide.write(folder.path() / name); }), HasSubstr(name));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace nightglass::test
