#pragma once

#include <cstdint>

#include "ops/coded_picture.h"

namespace nightglass::ops {

/// The rows of a video frame that a resize reads, in a device's memory.
struct YuvJob {
  const std::uint8_t* luma;    ///< A row for each of the grid's.
  const std::uint8_t* chroma;  ///< Rows with both U and V.
  const int* chroma_rows;      ///< Which of those each row of the grid has.
  int pitch;                   ///< Of both.
  int v_offset;                ///< From a U to its V.
  YuvMatrix matrix;
  GridOutput output;
};

/// Takes the nearest chroma, and rounds each product down. So it gives the bytes that libswscale gives on x86.
NG_PORTABLE void convert_yuv(const YuvJob& job, int row, int column) {
  const int x = job.output.grid.columns[column];
  const std::uint8_t* chroma = job.chroma + Index{job.chroma_rows[row]} * job.pitch + x / 2;
  const YuvMatrix& matrix = job.matrix;
  const auto times = [](int value, int factor) { return (value * factor) >> 13; };
  const int y = times(job.luma[Index{row} * job.pitch + x] - matrix.black, matrix.luma);
  const int u = chroma[0] - 128;
  const int v = chroma[job.v_offset] - 128;
  store_rgb(job.output, row, column, y + times(v, matrix.red_from_v),
            y + times(u, matrix.green_from_u) + times(v, matrix.green_from_v), y + times(u, matrix.blue_from_u));
}

}  // namespace nightglass::ops
