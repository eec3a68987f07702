#include "media/lettering.h"

#include <utf8.h>

#include <algorithm>
#include <cmath>
#include <memory_resource>
#include <span>

// The rasteriser does not check all of its allocations, so it gets an arena that throws, and that frees everything.
#define STBTT_malloc(bytes, arena) (static_cast<std::pmr::memory_resource*>(arena)->allocate(bytes))
#define STBTT_free(memory, arena) static_cast<void>(0)
#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb_truetype.h>

namespace nightglass {
namespace embedded {
std::span<const std::byte> label_font();
}

namespace {

constexpr int kEllipsis = 0x2026;

class Typesetter {
 public:
  explicit Typesetter(int height) : height_(height) {
    stbtt_InitFont(&font_, reinterpret_cast<const unsigned char*>(embedded::label_font().data()), 0);
    font_.userdata = static_cast<std::pmr::memory_resource*>(&arena_);
    scale_ = stbtt_ScaleForPixelHeight(&font_, static_cast<float>(height));
  }

  int glyph(int character) const { return stbtt_FindGlyphIndex(&font_, character); }

  std::vector<int> glyphs(std::string_view text) const {
    std::vector<int> result;
    for (const char32_t character : utf8::utf8to32(utf8::replace_invalid(text))) {
      result.push_back(glyph(static_cast<int>(std::max(character, U' '))));
    }
    return result;
  }

  float advance(int glyph) const {
    int units = 0;
    stbtt_GetGlyphHMetrics(&font_, glyph, &units, nullptr);
    return static_cast<float>(units) * scale_;
  }

  float width(std::span<const int> glyphs) const {
    float sum = 0;
    for (const int glyph : glyphs) sum += advance(glyph);
    return sum;
  }

  Lettering render(std::span<const int> glyphs) {
    Lettering line{.size = {static_cast<int>(std::ceil(width(glyphs))), height_}};
    line.coverage.resize(std::size_t{1} * line.size.width * height_);
    int ascent = 0;
    stbtt_GetFontVMetrics(&font_, &ascent, nullptr, nullptr);
    const auto baseline = static_cast<int>(std::floor(static_cast<float>(ascent) * scale_));
    float pen = 0;
    for (const int glyph : glyphs) {
      stamp(line, glyph, pen, baseline);
      pen += advance(glyph);
    }
    return line;
  }

 private:
  void stamp(Lettering& line, int glyph, float pen, int baseline) {
    Size size;
    int left = 0;
    int top = 0;
    const unsigned char* ink = stbtt_GetGlyphBitmapSubpixel(&font_, scale_, scale_, pen - std::floor(pen), 0, glyph,
                                                            &size.width, &size.height, &left, &top);
    left += static_cast<int>(pen);
    top += baseline;
    for (int y = std::max(0, -top); y < std::min(size.height, line.size.height - top); ++y) {
      for (int x = std::max(0, -left); x < std::min(size.width, line.size.width - left); ++x) {
        std::uint8_t& covered = line.coverage[(top + y) * line.size.width + left + x];
        covered = static_cast<std::uint8_t>(std::min(255, covered + ink[y * size.width + x]));
      }
    }
    arena_.release();
  }

  std::pmr::monotonic_buffer_resource arena_{std::pmr::new_delete_resource()};
  stbtt_fontinfo font_{};
  int height_;
  float scale_ = 0;
};

}  // namespace

Lettering set_text(std::string_view text, std::string_view ending, int height, int max_width) {
  Typesetter typesetter(height);
  std::vector<int> glyphs = typesetter.glyphs(text);
  const std::vector<int> tail = typesetter.glyphs(ending);
  const float room = static_cast<float>(max_width) - typesetter.width(tail);
  if (typesetter.width(glyphs) > room) {
    const int ellipsis = typesetter.glyph(kEllipsis);
    float used = typesetter.advance(ellipsis);
    const auto too_far = [&](int glyph) { return (used += typesetter.advance(glyph)) > room; };
    glyphs.erase(std::ranges::find_if(glyphs, too_far), glyphs.end());
    glyphs.push_back(ellipsis);
  }
  glyphs.insert(glyphs.end(), tail.begin(), tail.end());
  return typesetter.render(glyphs);
}

}  // namespace nightglass
