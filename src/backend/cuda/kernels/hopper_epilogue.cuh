#pragma once

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/hopper_block.cuh"

namespace nightglass::cuda {

/// A thread's part of a warp group's tile, from the bias to the output. The sums never pass through shared memory: the
/// filters are dealt out so that, in each panel, a thread has one block of channels of each of its rows.
///
/// Narrow layers are bound by the instructions here. So each choice is made once, for a pass over all of the values.
template <class T, int kRows, int kColumns>
class HopperTile {
 public:
  static constexpr int kStrips = kRows / kStripRows;

  /// Copies the block's constants to shared memory: in int8 the scales and then the bias, and otherwise the bias as
  /// the fragments start with it.
  static NG_DEVICE void stage_constants(const HopperJob& job, const BlockShare& share, int thread, int threads) {
    auto* constants = reinterpret_cast<float*>(shared_memory() + job.constant_offset);
    for (int i = thread; i < kColumns; i += threads) {
      const bool exists = i < share.filters;
      if constexpr (std::is_same_v<T, Byte>) {
        constants[i] = exists ? job.scales[share.first_filter + i] : 0;
        constants[kColumns + i] = exists ? job.bias[share.first_filter + i] : 0;
      } else {
        const int fragment = i / kPanelColumns * 4 + i % kBlock / 2;
        float* to = constants + 4 * (4 * fragment + i / kBlock % 4) + i % 2;
        to[0] = to[2] = exists && share.split == 0 ? job.bias[share.first_filter + i] : 0;
      }
    }
  }

  /// Comes before a warp's first tile.
  static NG_DEVICE void clear_moments(const HopperJob& job, const BlockShare& share, int warp_group, int warp) {
    if (!kTrains || job.moments == nullptr || job.splits.divide(warp).remainder != share.split) return;
    await_own_inputs(job);
    for (int panel = 0; panel < kPanels; ++panel) {
      if (moment_column(panel) >= share.filters) return;
      float* moments = moments_of(job, share, warp_group, warp) + moment_column(panel);
      moments[0] = moments[padded_filters(job)] = 0;
    }
  }

  /// `origin` is the address of shared memory.
  NG_DEVICE HopperTile(const HopperJob& job, const BlockShare& share, unsigned origin, int warp, int tile)
      : job_(job), share_(share), origin_(origin), warp_(warp) {
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      locate(tile * kStrips + i, pixels_[2 * i], pixels_[2 * i + 1]);
      if constexpr (!std::is_same_v<T, Byte>) {
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j)
          load_shared(sums[i].fragment(j), origin + job.constant_offset + (4 * j + quad_lane()) * kChunkBytes);
      }
      sums[i].pin();
    }
  }

  /// Comes before the multiplying, which hides its latency.
  NG_DEVICE void fetch_residual() {
    if (!job_.op.epilogue.residual || !owns_rows()) return;
    await_own_inputs(job_);
    with_stored_type<T>(job_.residual, [&]<class Stored>(Stored) {
      for_each_stored<const Stored>(
          job_.residual, share_.first_filter, pixels_,
          [&](int i, const Stored* from, bool exists) { residuals_[i] = exists ? fetch(from) : uint4{}; });
    });
  }

  /// Once the sums are complete.
  NG_DEVICE void write(int warp_group) {
    if (is_split()) {
      if (!owns_rows()) return send_sums(warp_group);
      receive_sums(warp_group);
    }
    Block blocks[kBlocks];
    take_sums(blocks);
    const ops::Epilogue& epilogue = job_.op.epilogue;
    activate<T>(epilogue.activation, blocks);
    if (epilogue.residual) {
      with_stored_type<T>(job_.residual, [&]<class Stored>(Stored) {
#pragma unroll
        for (int i = 0; i < kBlocks; ++i) blocks[i] = add_real<Stored>(blocks[i], residuals_[i], job_.residual);
      });
      if (epilogue.after_residual != ops::Activation::linear) {
        const float slope = epilogue.after_residual == ops::Activation::leaky ? 0.1F : 0;
        replace_each(blocks, [slope](float v) { return fmaxf(v, fmaf(slope, v, 0)); });
      }
    }
    if constexpr (kTrains) {
      if (job_.interleaved) return write_interleaved(blocks);
      if (job_.moments != nullptr) return write_with_moments(blocks, moments_of(job_, share_, warp_group, warp_));
    }
    write_output(blocks);
    if (job_.pooled.data != nullptr) write_pooled(blocks);
  }

  /// The same for a job that has no more than an activation.
  NG_DEVICE void write_plainly() {
    Block blocks[kBlocks];
    take_sums(blocks);
    activate<T>(job_.op.epilogue.activation, blocks);
    write_blocks(job_.output, share_.first_filter, pixels_, blocks);
  }

  /// The bytes that the other splits of a tile send to this one.
  static NG_DEVICE int expected_bytes(const HopperJob& job, const BlockShare& share) {
    const int splits = job.splits.value();
    return job.splits.divide(3 - share.split + splits).quotient * (splits - 1) * kWarpBytes;
  }

  WarpGroupSums<T, kColumns> sums[kStrips];

 private:
  static constexpr bool kTrains = std::is_same_v<T, Bfloat16>;
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kOwnRows = 2 * kStrips;
  /// By row, and then by panel.
  static constexpr int kBlocks = kOwnRows * kPanels;
  static constexpr int kWarpBytes = kRows / 4 * kColumns * sizeof(float);

  static NG_DEVICE int lane() { return thread_index() % kWarp; }
  static NG_DEVICE int quad_lane() { return thread_index() % 4; }
  NG_DEVICE bool is_split() const { return !is_large(Tile{kRows, kColumns}) && job_.splits.value() > 1; }
  /// The splits take turns to finish the warps' rows.
  NG_DEVICE bool owns_rows() const { return !is_split() || job_.splits.divide(warp_).remainder == share_.split; }

  /// A strip is eight lines of eight pixels. A warp has two of the lines, and a thread one place in each. The pixels
  /// count through the batch, and are negative outside the output.
  NG_DEVICE void locate(int strip, int& upper, int& lower) const {
    if (job_.tiling.gather == Gather::im2col) {
      const int row = strip * kStripRows + 16 * warp_ + lane() / 4;
      upper = row < job_.rows ? row : -1;
      lower = row + 8 < job_.rows ? row + 8 : -1;
      return;
    }
    const Window corner = patch_at(job_, strip);
    const int y = corner.top + 2 * warp_;
    const int x = corner.left + lane() / 4;
    const int pixel = (corner.image * job_.map.height + y) * job_.map.width + x;
    const bool inside = corner.image < job_.batch && x < job_.map.width;
    upper = inside && y < job_.map.height ? pixel : -1;
    lower = inside && y + 1 < job_.map.height ? pixel + job_.map.width : -1;
  }

  /// Calls `visit(index of the block, its address, whether it exists)` for each panel of each of the pixels.
  template <class Stored, int kCount, class Visit>
  NG_DEVICE void for_each_stored(const View& tensor, int channel, const int (&pixels)[kCount],
                                 const Visit& visit) const {
    const int columns = share_.filters - quad_lane() * kBlock;
#pragma unroll
    for (int row = 0; row < kCount; ++row) {
      Stored* first = tensor.at<Stored>(0, pixels[row], channel + quad_lane() * kBlock);
      const int left = pixels[row] < 0 ? 0 : columns;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        visit(row * kPanels + panel, first + panel * kPanelColumns, panel * kPanelColumns < left);
    }
  }

  /// Value `i` of a block.
  NG_DEVICE Sum<T>& sum_at(int block, int i) {
    const int row = block / kPanels;
    return sums[row / 2].fragment(4 * (block % kPanels) + i / 2)[2 * (row % 2) + i % 2];
  }

  NG_DEVICE void take_sums(Block (&blocks)[kBlocks]) {
    if constexpr (std::is_same_v<T, Byte>) {
      if (job_.op.padding > 0) add_missing_padding();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const auto constants = [&](int first) {
          const unsigned from =
              origin_ + job_.constant_offset + 4 * (first + panel * kPanelColumns + quad_lane() * kBlock);
          Block block;
          load_shared(block.values, from);
          load_shared(block.values + 4, from + kChunkBytes);
          return block;
        };
        const Block scales = constants(0);
        const Block bias = constants(kColumns);
#pragma unroll
        for (int i = panel; i < kBlocks; i += kPanels)
          blocks[i] = Block::of([&](int k) { return fmaf(static_cast<float>(sum_at(i, k)), scales[k], bias[k]); });
      }
    } else {
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) blocks[i] = Block::of([&](int k) { return sum_at(i, k); });
    }
  }

  /// The copy engine pads with zeros, where the zero point belongs.
  NG_DEVICE void add_missing_padding() {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const auto [y, x] = job_.output_width.divide(job_.output_pixels.divide(max(pixels_[row], 0)).remainder);
      if (job_.row_classes.is_inner(y) && job_.column_classes.is_inner(x)) continue;
      const int border = job_.row_classes.of(y) * job_.column_classes.count + job_.column_classes.of(x);
      const int* from = job_.padding_sums + (border * job_.group_filters + share_.first_filter + quad_lane() * kBlock);
#pragma unroll
      for (int i = 0; i < kPanels * kBlock; i += 4) {
        const int4 four = __ldg(reinterpret_cast<const int4*>(from + i / kBlock * kPanelColumns + i % kBlock));
        const int values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int k = 0; k < 4; ++k) sum_at(row * kPanels + i / kBlock, i % kBlock + k) += values[k];
      }
    }
  }

  NG_DEVICE Barrier exchanged(int warp_group) const { return {origin_ + job_.exchange_barriers[warp_group]}; }

  /// Where this thread's first fragment from the `other`-th of the splits that do not own it goes.
  NG_DEVICE unsigned exchange_address(int warp_group, int other) const {
    const int slot = job_.splits.divide(warp_).quotient * (job_.splits.value() - 1) + other;
    return origin_ + job_.exchange_offsets[warp_group] + slot * kWarpBytes + lane() * kChunkBytes;
  }

  NG_DEVICE void send_sums(int warp_group) const {
    const int owner = job_.splits.divide(warp_).remainder;
    const unsigned to = in_block(exchange_address(warp_group, share_.split - (share_.split > owner ? 1 : 0)), owner);
    const Barrier arrived{in_block(exchanged(warp_group).address, owner)};
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) send_to_block(to + j * kWarp * kChunkBytes, sums[0].fragment(j), arrived);
  }

  /// The parts are added in the order of the splits, whichever owns the rows. So an image's place in the batch does not
  /// change its result.
  NG_DEVICE void receive_sums(int warp_group) {
    const unsigned first = exchange_address(warp_group, 0);
    exchanged(warp_group).await(0);
    constexpr int kFragmentBytes = kWarp * kChunkBytes;
#pragma unroll 1
    for (int other = 1; other < share_.split; ++other) {
      using Four = std::conditional_t<std::is_same_v<T, Byte>, int4, float4>;
      auto* parts = reinterpret_cast<Four*>(shared_memory() + (first - origin_) + other * kWarpBytes);
#pragma unroll 4
      for (int j = 0; j < kColumns / 8; ++j) {
        const Four before = parts[j * kWarp - kWarpBytes / kChunkBytes];
        const Four own = parts[j * kWarp];
        parts[j * kWarp] = {before.x + own.x, before.y + own.y, before.z + own.z, before.w + own.w};
      }
    }
    asm volatile("" ::: "memory");
#pragma unroll 1
    for (int other = max(share_.split - 1, 0); other < job_.splits.value() - 1; ++other) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        Sum<T> part[4];
        load_shared(part, first + other * kWarpBytes + j * kFragmentBytes);
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[0].fragment(j)[k] += part[k];
      }
    }
  }

  template <int kCount>
  NG_DEVICE void write_blocks(const View& tensor, int channel, const int (&pixels)[kCount],
                              const Block (&blocks)[kCount * kPanels]) const {
    with_stored_type<T>(tensor, [&]<class Stored>(Stored) {
      for_each_stored<Stored>(tensor, channel, pixels, [&](int i, Stored* to, bool exists) {
        store_if(exists, to, narrow_real<Stored>(blocks[i], tensor));
      });
    });
  }

  NG_DEVICE void write_output(const Block (&blocks)[kBlocks]) const {
    const bool is_sibling = share_.first_filter >= job_.sibling_filter;
    const View& output = is_sibling ? job_.sibling : job_.output;
    const int channel = share_.first_filter - (is_sibling ? job_.sibling_filter : 0);
    if (output.data == nullptr) return;
    if (!job_.upsampled) return write_blocks(output, channel, pixels_, blocks);
#pragma unroll 1
    for (int copy = 0; copy < 4; ++copy) {
      int pixels[kOwnRows];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        const int x = job_.output_width.divide(max(pixels_[i], 0)).remainder;
        pixels[i] = pixels_[i] < 0 ? -1 : 4 * pixels_[i] - 2 * x + copy / 2 * 2 * job_.map.width + copy % 2;
      }
      write_blocks(output, channel, pixels, blocks);
    }
  }

  /// In a patch, a thread's two rows lie above each other, and the next quad has those beside them.
  NG_DEVICE void write_pooled(const Block (&blocks)[kBlocks]) const {
    int pixels[kStrips];
    Block largest[kStrips * kPanels];
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const auto [line, x] = job_.output_width.divide(max(pixels_[2 * i], 0));
      pixels[i] = pixels_[2 * i] >= 0 && (x & 1) == 0 ? (line >> 1) * (job_.map.width >> 1) + (x >> 1) : -1;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const Block own = maximum(blocks[2 * i * kPanels + panel], blocks[(2 * i + 1) * kPanels + panel]);
        largest[i * kPanels + panel] =
            maximum(own, Block::of([&](int k) { return __shfl_xor_sync(kAllLanes, own[k], 4); }));
      }
    }
    write_blocks(job_.pooled, share_.first_filter, pixels, largest);
  }

  NG_DEVICE void write_interleaved(const Block (&blocks)[kBlocks]) const {
    const Shape& shape = job_.output.shape;
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const auto [image, pixel] = job_.output_pixels.divide(max(pixels_[row], 0));
      const auto [line, place] = job_.output_width.divide(pixel);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int column = panel * kPanelColumns + quad_lane() * kBlock;
        const auto [phase, channel] = job_.phase_filters.divide(share_.first_filter + column);
        const int y = 2 * line + (phase >> 1) - job_.phase_offset;
        const int x = 2 * place + (phase & 1) - job_.phase_offset;
        store_if(pixels_[row] >= 0 && column < share_.filters && is_inside(shape, y, x),
                 job_.output.at<T>(image, y * shape.width + x, channel), narrow<T>(blocks[row * kPanels + panel]));
      }
    }
  }

  static NG_DEVICE float* moments_of(const HopperJob& job, const BlockShare& share, int warp_group, int warp) {
    const int part = (share.row_block * job.tiling.warp_groups + warp_group) * 4 + warp;
    return job.moments + (2 * part * padded_filters(job) + share.first_filter);
  }

  /// The one whose moments this thread keeps.
  static NG_DEVICE int moment_column(int panel) { return panel * kPanelColumns + quad_lane() * kBlock + lane() / 4; }

  /// The sum of one of a block's values over the eight quads, each of which gets another. They trade halves.
  static NG_DEVICE float sum_over_quads(Block block) {
#pragma unroll
    for (int half = kBlock / 2; half > 0; half /= 2) {
      const bool keeps_upper = (lane() & 4 * half) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float given = keeps_upper ? block[i] : block[half + i];
        block.values[i] = (keeps_upper ? block[half + i] : block[i]) + __shfl_xor_sync(kAllLanes, given, 4 * half);
      }
    }
    return block[0];
  }

  /// They are those of the rounded values. Only one thread adds to each, so their order is fixed.
  NG_DEVICE void write_with_moments(const Block (&blocks)[kBlocks], float* moments) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int column = panel * kPanelColumns + quad_lane() * kBlock;
      Block total{};
      Block squares{};
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row) {
        const bool exists = pixels_[row] >= 0 && column < share_.filters;
        const uint4 bits = exists ? narrow<T>(blocks[row * kPanels + panel]) : uint4{};
        store_if(exists, job_.output.at<T>(0, pixels_[row], share_.first_filter + column), bits);
        const Block values = widen<T>(bits);
        total = row == 0 ? values : total + values;
        squares = row == 0 ? values * values : squares + values * values;
      }
      const float own[] = {sum_over_quads(total), sum_over_quads(squares)};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (column < share_.filters) atomicAdd(moments + i * padded_filters(job_) + moment_column(panel), own[i]);
      }
    }
  }

  const HopperJob& job_;
  const BlockShare& share_;
  unsigned origin_;
  int warp_;
  int pixels_[kOwnRows];
  uint4 residuals_[kBlocks];
};

}  // namespace nightglass::cuda
