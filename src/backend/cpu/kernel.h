#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/lowp/microkernels.h"
#include "backend/cpu/microkernels.h"
#include "backend/cpu/queue.h"

namespace nightglass::cpu {

/// What kernels are tuned to.
struct Machine {
  const Microkernels& microkernels;
  int threads;
  std::size_t level2_bytes;
  // Both are null in fp32.
  const lowp::Microkernels* lowp = nullptr;
  const lowp::Multiplier* multiplier = nullptr;

  /// The type in which this convolution multiplies.
  ElementType operand_type(const ops::Convolution& op) const;
  /// Whether it is a convolution for the kernels in lowp/.
  bool is_lowp(const Step& step) const;
  /// "int8 on VNNI"
  std::string multiplier_name() const;

  int lanes() const { return microkernels.lanes; }
  int panel_filters() const { return microkernels.lanes * microkernels.panel_vectors; }

  bool reads_blocks(const Layout& layout) const {
    return layout.type == ElementType::float32 && layout.block() == lanes() && layout.pixel_stride == lanes() &&
           layout.starts_on_block();
  }
  bool writes_blocks(const Layout& layout) const { return reads_blocks(layout) && layout.owns_its_blocks(); }
  /// Every tensor of the step is in whole blocks.
  bool is_blocked(const Step& step) const;
};

/// An image's few channels, side by side for each pixel. In blocks, the input would be mostly padding.
bool is_narrow(const Layout& layout);

/// The first value of one block of one image.
inline float* block_of(const DeviceTensor& tensor, int image, int block) {
  return tensor.address.as<float>() + tensor.layout.index(image, block * tensor.layout.block(), 0, 0);
}

/// The epilogue of a convolution, for the output's `block`, starting `offset` floats into it.
Finish finish_for(const ops::Convolution& op, const Arguments& arguments, int image, int block, Stride offset);

/// An odd number of cache lines, so that things this far apart fall into different sets of the cache.
inline Stride staggered(Stride floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

/// Splits `total` items into runs of about `wanted`, as equal as they can be.
struct Partition {
  int total;
  int count;

  /// If it can without runs below `least`, it makes a multiple of `threads`. Then each thread keeps to the same part of
  /// the image from layer to layer, and finds it in its own cache.
  Partition(int items, int wanted, int threads = 1, int least = 1)
      : total(items), count(greater(1, (items + wanted / 2) / wanted)) {
    if (total / round_up(count, threads) >= least) count = round_up(count, threads);
  }

  static Partition of_count(int items, int runs) {
    Partition result(items, 1);
    result.count = runs;
    return result;
  }

  int first(int run) const { return static_cast<int>(std::int64_t{total} * run / count); }
  int size(int run) const { return first(run + 1) - first(run); }
  int largest() const { return ceil_div(total, count); }
};

/// The best Partition for each number of threads, where a task is a run times a panel of filters. A pool may have all
/// the cores at one launch and a single one at the next, and short runs, which keep many threads busy, cost more in
/// all.
class PartitionTable {
 public:
  /// In units of one item's product with one panel.
  struct Costs {
    double task;                     ///< Whatever the length of the run.
    double prepare;                  ///< For each item of a run, on each thread that has a part in it.
    int shortest_run = kTilePixels;  ///< Worth a thread.
  };

  /// No run is much longer than `wanted`.
  PartitionTable(const Machine& machine, int items, int wanted, int panels, Costs costs);

  Partition for_threads(int threads) const { return Partition::of_count(items_, counts_[threads - 1]); }
  int largest() const { return for_threads(1).largest(); }

 private:
  int items_;
  std::vector<int> counts_;
};

/// One member of the pool, with its own scratch memory.
struct Worker {
  float* scratch;
  /// Tasks that follow each other often share preparation. This says what the scratch holds: -1 at first.
  int& prepared;
  int threads;  ///< That share each image in this launch.
};

/// A kernel whose work falls into tasks. How they are shared among threads never changes a result.
class TiledKernel : public Kernel {
 public:
  std::size_t scratch_bytes(int batch) const final;
  void launch(Queue& queue, const Arguments& arguments) const final;

 protected:
  explicit TiledKernel(const Machine& target) : machine(target) {}

  /// For one image, when so many threads share it.
  virtual int tasks(int threads) const = 0;
  virtual std::size_t scratch_floats() const { return 0; }
  virtual void run(const Arguments& arguments, int image, int task, Worker worker) const = 0;

  const Machine machine;

 private:
  std::size_t worker_bytes() const;
};

// Each returns null for a step that it does not suit.
std::unique_ptr<Kernel> batch_norm_kernel(const Machine& machine, const Step& step);
std::unique_ptr<Kernel> weight_gradient(const Machine& machine, const Step& step);
std::unique_ptr<Kernel> convolution_kernel(const Machine& machine, const Step& step, bool lean);
/// Pooling, upsampling, heads and elementwise operations.
std::unique_ptr<Kernel> plane_kernel(const Machine& machine, const Step& step);
Fusion separable_convolution(const Machine& machine, std::span<const Step> chain);

bool suits_narrow(const ops::Convolution& op, const Layout& input);
bool suits_winograd(const Machine& machine, const ops::Convolution& op, const Layout& input);

}  // namespace nightglass::cpu
