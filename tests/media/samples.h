#pragma once

#include <vector>

#include "media/frame.h"

namespace nightglass::test {

/// What a network with `channels` channels would be given, pixel by pixel, from 0 to the white level.
inline std::vector<float> samples_of(const ImageView& image, int channels) {
  const NetworkPixels given = pixels_for_network(image, channels);
  std::vector<float> values;
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      for (int channel = 0; channel < channels; ++channel) values.push_back(read_sample(given.pixels, channel, y, x));
    }
  }
  return values;
}

inline std::vector<float> samples_of(const ImageView& image) {
  return samples_of(image, image.channels);
}

}  // namespace nightglass::test
