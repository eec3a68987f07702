// From a packed frame to the network's input.

/// A caller's pixels need not be aligned.
float read_sample(Picture picture, const global uchar* at_sample) {
  if (picture.sample == Sample::uint8) return *at_sample;
  if (picture.sample == Sample::uint16) return as_ushort(vload2(0, at_sample));
  return as_float(vload4(0, at_sample));
}

float sample_across(Picture picture, const global uchar* row, Tap column) {
  return blend(read_sample(picture, row + column.first * picture.pixel_stride),
               read_sample(picture, row + column.second * picture.pixel_stride), column.weight);
}

/// An item is a pixel.
KERNEL(GROUP) sample_frame(int first_group, Picture picture, ADDRESS(frame), TENSOR(input), int image) {
  const Tensor input = IMAGE(input, image);
  if (THIS_ITEM >= pixels(input.shape)) return;
  const int y = THIS_ITEM / input.shape.width;
  const int x = THIS_ITEM % input.shape.width;
  const Tap row = POINTER(Tap, frame)[y];
  const Tap column = POINTER(Tap, frame)[picture.first_column_tap + x];
  const bool outside = row.first == Tap::kOutside || column.first == Tap::kOutside;
  for (int c = 0; c < input.shape.channels; c += 4) {
    float4 value = kLetterboxGrey;
    for (int k = min(c + 4, input.shape.channels) - 1; k >= c && !outside; --k) {
      const global uchar* plane = POINTER(uchar, frame) + picture.first_sample + k * picture.channel_stride;
      const float v = blend(sample_across(picture, plane + row.first * picture.row_stride, column),
                            sample_across(picture, plane + row.second * picture.row_stride, column), row.weight);
      value = (float4)(to_unit(v, picture.white, picture.round_to_byte), value.xyz);
    }
    put_pack(input, c, y, x, value);
  }
}
