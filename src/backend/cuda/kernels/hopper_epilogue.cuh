#pragma once

#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/gemm.cuh"
#include "backend/cuda/kernels/hopper_block.cuh"
#include "backend/cuda/kernels/hopper_moments.cuh"
#include "backend/cuda/kernels/hopper_split.cuh"

namespace nightglass::cuda {

/// A thread's part of a warp group's tile, from the bias to the output. The sums never pass through shared memory: the
/// filters are dealt out so that, in each panel, a thread has one block of channels of each of its rows.
///
/// Narrow layers are bound by the instructions here. So each choice is made once, for a pass over all of the values.
template <class T, int kRows, int kColumns>
class HopperTile {
 public:
  static constexpr int kStrips = kRows / kStripRows;

  /// The bias and, in int8, the scale of one of the block's columns, if it has that many.
  static NG_DEVICE float2 fetch_constants(const HopperJob& job, const BlockShare& share, unsigned column) {
    if (column >= min(kColumns, share.filters)) return {};
    const unsigned filter = share.first_filter + column;
    if constexpr (std::is_same_v<T, Byte>) return {job.bias[filter], job.scales[filter]};
    return {share.split == 0 ? job.bias[filter] : 0};
  }

  /// Puts them into shared memory: in int8 the scales and then the bias, and otherwise the bias as the fragments start
  /// with it.
  static NG_DEVICE void stage_constants(const HopperJob& job, unsigned column, float2 fetched) {
    if (column >= kColumns) return;
    auto* constants = reinterpret_cast<float*>(shared_memory() + job.constant_offset);
    if constexpr (std::is_same_v<T, Byte>) {
      constants[column] = fetched.y;
      constants[kColumns + column] = fetched.x;
    } else {
      const unsigned fragment = column / kPanelColumns * 4 + column % kBlock / 2;
      float* to = constants + 4 * (4 * fragment + column / kBlock % 4) + column % 2;
      to[0] = to[2] = fetched.x;
    }
  }

  /// `origin` is the address of shared memory.
  NG_DEVICE HopperTile(const HopperJob& job, const BlockShare& share, unsigned origin, int warp, int tile)
      : job_(job), share_(share), origin_(origin), warp_(warp), choices_(kept(job.choices)) {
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
  NG_DEVICE void prepare_writing() {
    if constexpr (kHasQuickPath) {
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row) {
        addresses_[row] = own_output().template at<T>(0, pixels_[row], own_channel() + quad_lane() * kBlock);
        asm volatile("" : "+l"(addresses_[row]));
      }
    }
    if (!job_.op.epilogue.residual || (kIsSmall && !finishes_rows(job_, share_, warp_))) return;
    await_own_inputs(job_);
    with_stored_type<T>(job_.residual, [&]<class Stored>(Stored) {
      for_each_stored<const Stored>(
          job_.residual, share_.first_filter, pixels_,
          [&](int i, const Stored* from, bool exists) { residuals_[i] = exists ? fetch(from) : uint4{}; });
    });
  }

  /// Once the sums are complete.
  NG_DEVICE void write(int warp_group) {
    if constexpr (kIsSmall) {
      if (has(HopperJob::kSplit)) [[unlikely]] {
        const SplitSums<T, kColumns> split{job_, share_.split, origin_, warp_group, warp_};
        if (!finishes_rows(job_, share_, warp_)) return split.send(sums[0]);
        split.receive(sums[0]);
      }
    }
    Block blocks[kBlocks];
    take_sums(blocks);
    if constexpr (kHasQuickPath) {
      if (has(HopperJob::kQuick)) [[likely]]
        return write_quickly(blocks);
    }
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
      if (job_.moments != nullptr) return write_with_moments(blocks, Moments(job_, share_, warp_group, warp_));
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

  WarpGroupSums<T, kColumns> sums[kStrips];

 private:
  static constexpr bool kTrains = std::is_same_v<T, Bfloat16>;
  static constexpr bool kIsSmall = !is_large(Tile{kRows, kColumns});
  /// A larger tile has no registers for it, and little to gain.
  static constexpr bool kHasQuickPath = kIsSmall && kColumns <= 64 && !kTrains;
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kOwnRows = 2 * kStrips;
  /// By row, and then by panel.
  static constexpr int kBlocks = kOwnRows * kPanels;

  static NG_DEVICE int lane() { return thread_index() % kWarp; }
  static NG_DEVICE int quad_lane() { return thread_index() % 4; }
  NG_DEVICE bool has(HopperJob::Choice choice) const { return (choices_ & choice) != 0; }
  NG_DEVICE bool is_sibling() const { return share_.first_filter >= job_.sibling_filter; }
  NG_DEVICE const View& own_output() const { return is_sibling() ? job_.sibling : job_.output; }
  NG_DEVICE int own_channel() const { return share_.first_filter - (is_sibling() ? job_.sibling_filter : 0); }

  /// A strip is eight lines of eight pixels. A warp has two of the lines, and a thread one place in each. The pixels
  /// count through the batch, and are negative outside the output.
  NG_DEVICE void locate(int strip, int& upper, int& lower) const {
    const int row = strip * kStripRows + 16 * warp_ + lane() / 4;
    if (job_.tiling.gather == Gather::im2col) {
      upper = row < job_.rows ? row : -1;
      lower = row + 8 < job_.rows ? row + 8 : -1;
      return;
    }
    if (kIsSmall && job_.tiling.gather == Gather::spans) {
      const auto pixel_of = [&](const Window& place) {
        const bool inside = place.image < job_.batch && place.top < job_.map.height && place.left < job_.map.width;
        return inside ? (place.image * job_.map.height + place.top) * job_.map.width + place.left : -1;
      };
      upper = pixel_of(place_at(job_, row));
      lower = pixel_of(place_at(job_, row + 8));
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

  /// With one tile for each block, the code runs only once and the next layer waits for it. Each read of the job and
  /// each jump then misses a cache, so this path has few.
  NG_DEVICE void write_quickly(Block (&blocks)[kBlocks]) const {
    if (has(HopperJob::kLeaky)) {
      activate<T>(ops::Activation::leaky, blocks);
    } else if (has(HopperJob::kMish)) {
      activate<T>(ops::Activation::mish, blocks);
    } else if (has(HopperJob::kSwish)) {
      activate<T>(ops::Activation::swish, blocks);
    }
    if (has(HopperJob::kResidual)) {
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) blocks[i] = add_real<T>(blocks[i], residuals_[i], job_.residual);
    }
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const int column = i % kPanels * kPanelColumns;
      store_if(pixels_[i / kPanels] >= 0 && column + quad_lane() * kBlock < share_.filters,
               addresses_[i / kPanels] + column, narrow_real<T>(blocks[i], own_output()));
    }
    if (has(HopperJob::kPooled)) write_pooled(blocks);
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
    const View& output = own_output();
    const int channel = own_channel();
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

  /// They are those of the rounded values.
  NG_DEVICE void write_with_moments(const Block (&blocks)[kBlocks], const Moments& moments) const {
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
      moments.add(panel, total, squares);
    }
  }

  const HopperJob& job_;
  const BlockShare& share_;
  unsigned origin_;
  int warp_;
  unsigned choices_;
  int pixels_[kOwnRows];
  T* addresses_[kOwnRows];  // of each row's first block
  uint4 residuals_[kBlocks];
};

}  // namespace nightglass::cuda
