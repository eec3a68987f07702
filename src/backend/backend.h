#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/group_role.h"
#include "base/function_ref.h"
#include "graph/graph.h"
#include "nightglass/system.h"
#include "ops/box.h"
#include "ops/layout.h"
#include "ops/sampling.h"

// The whole boundary between the engine and a device. Nothing outside src/backend knows which device it has.
//
// Failures throw DeviceError or MemoryError, and leave every object here fit to be destroyed. Destructors never throw,
// also in the child of a fork and while the process exits.
namespace nightglass {

namespace ops {
struct Collage;
}

/// Memory on a device, aligned to at least `kAlignment`. It starts with arbitrary contents.
class Buffer {
 public:
  static constexpr std::size_t kAlignment = 256;

  virtual ~Buffer() = default;
  /// What the back end's own kernels know it by.
  virtual void* handle() const = 0;
  /// Returns when the bytes are there, for every queue to see.
  virtual void write(std::size_t offset, std::span<const std::byte> bytes) = 0;
};

struct Address {
  Buffer* buffer = nullptr;
  std::size_t offset = 0;

  Address operator+(std::size_t bytes) const { return {buffer, offset + bytes}; }
  /// For back ends whose handles are pointers.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffer->handle()) + offset);
  }
};

struct DeviceTensor {
  Address address;  ///< Of the storage; `layout.index` counts from here.
  Layout layout;
};

/// A tensor's use, from which a device picks its layout.
enum class Role : std::uint8_t {
  input,  ///< Written by `Queue::sample`.
  inner,
};

/// A node with the layouts of its tensors: all that choosing a kernel takes.
/// The network's outputs are planar float32, and only Head, Softmax, Copy and the losses write them.
struct Step {
  Node node;
  std::vector<Layout> inputs;
  Layout output;
  /// For training: the parameters change between launches, and kernels find them in `Arguments::parameters`.
  /// Such a kernel is never loaded. If it has weights of its own, `Kernel::refresh` makes them.
  bool trainable = false;
};

/// What a kernel may know of the steps round it. All of it is only for speed.
struct Neighbours {
  GroupRole role = GroupRole::alone;  ///< One that follows need not wait for the others of its group.
  /// Steps take turns to go through the batch backwards, and so begin with what is still in the cache.
  bool backwards = false;
  Address next_weights{};  ///< Worth fetching into the cache meanwhile.
  std::size_t next_weight_bytes = 0;
};

struct Arguments {
  int batch = 1;
  std::vector<DeviceTensor> inputs{};
  DeviceTensor output{};
  Address weights{};                  ///< As `Kernel::load` left them.
  Address scratch{};                  ///< Arbitrary contents, and this launch's alone.
  std::vector<Address> parameters{};  ///< Of a trainable step: floats, in the graph's order.
  DeviceTensor second_output{};       ///< Of a kernel from `Device::merge`.
  Neighbours neighbours{};
};

class NmsRunner;
class Queue;

/// A way to compute one step. It is immutable and owns no device memory, so every thread can launch it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::string name() const = 0;
  virtual std::size_t weight_bytes() const { return 0; }
  /// Enough for any batch up to this one.
  virtual std::size_t scratch_bytes(int /*batch*/) const { return 0; }
  /// Reads the step's parameters a few rows at a time, and stores them in the kernel's own order.
  virtual void load(const Graph& /*graph*/, Address /*weights*/) const {}
  /// For a trainable step: does the same from `Arguments::parameters`, by the queue's next `join`.
  virtual void refresh(Queue& /*queue*/, const Arguments& /*arguments*/) const {}
  /// Whether it gains by `Queue::fork`. It then writes only parameters that nothing reads before the update.
  virtual bool runs_beside() const { return false; }
  virtual void launch(Queue& queue, const Arguments& arguments) const = 0;
  /// Whether it heeds `Neighbours::role`. The plan then puts it next to others that it does not depend on.
  virtual bool can_overlap() const { return false; }
};

/// One kernel for several steps. It gets the first one's input, and the last one's output and further inputs.
struct Fusion {
  std::unique_ptr<Kernel> kernel{};
  std::size_t steps = 0;
};

/// Uploads one frame at a time to the device. Each caller fills its own, so frames travel while a batch runs.
class Upload {
 public:
  virtual ~Upload() = default;
  /// `frame` and its pixels stay valid until the batch that samples it has finished.
  virtual void start(const Frame& frame) = 0;
  /// After that batch: whether a coded frame turned out to be beyond the device, so that its results mean nothing.
  virtual bool failed_to_decode() const { return false; }
};

/// The most that a CollageUpload is given.
struct CollageRoom {
  Shape input{};
  int images = 1;
  std::size_t sharp_boxes = 0;  ///< Of one patch's blur.
};

/// Uploads one mini-batch of training images at a time, as collages for the device to paint.
class CollageUpload {
 public:
  virtual ~CollageUpload() = default;
  /// CollagePacker takes each of their patches. The work that the last `paint` queued has finished.
  virtual void start(std::span<const ops::Collage* const> collages) = 0;
  virtual void paint(Queue& queue, const DeviceTensor& input) = 0;
};

struct DeviceHead {
  ops::Head head;
  DeviceTensor input;  ///< Before the head's own activations.
  Address table;
};

/// The part of detection that is the same for every image.
struct DetectionPlan {
  std::vector<DeviceHead> heads;
  float distance_power = 0;
  Address scratch;
};

struct DetectionJob {
  float threshold = 0;  ///< From 0 to 1.
  float nms = 0;        ///< From 0 to 1; 0 suppresses nothing.
  ops::BoxMapping to_image;
  std::vector<ops::Hit> hits;  ///< The result, in any order and of any length.
};

/// Work in order. One thread uses a queue at a time, though not always the same one.
/// Destroying it waits for its work; after a failure, that is all that is done with it.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Resizes each upload into its image of the batch.
  virtual void sample(std::span<Upload* const> uploads, const DeviceTensor& input) = 0;
  /// Runs `launches`, which launch the same kernels with the same arguments whenever `key` is the same. So a queue
  /// may record them once and replay the recording.
  virtual void replay(int /*key*/, FunctionRef<void()> launches) { launches(); }
  /// Comes before a `Buffer::write` to a buffer of which queued work uses other parts. It waits if the two cannot
  /// overlap.
  virtual void settle() {}
  /// Decodes and suppresses, with a job for each image of the batch. Waits for the result.
  virtual void detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) = 0;
  /// Waits for the result.
  virtual void read(Address from, std::span<std::byte> to) = 0;
  /// Runs `launches`, waits, and returns how many milliseconds the device took over them. This one goes by the host's
  /// clock, and needs a `settle` that waits for all the work.
  virtual double time(FunctionRef<void()> launches) {
    settle();
    const auto start = std::chrono::steady_clock::now();
    launches();
    settle();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

  // For training. With these, a device can be kept busy while the host waits for the loss.

  struct Reading {
    Address from;
    std::span<std::byte> to;
  };

  static constexpr int kMostForks = 8;

  /// After the work so far, and before later work. `bytes` may go when it returns.
  virtual void write(Address to, std::span<const std::byte> bytes) {
    settle();
    to.buffer->write(to.offset, bytes);
  }
  /// Reads what the work so far has written. It runs `meanwhile` too, which does not `write`. The work that
  /// this queues leaves those values alone, and may go on afterwards.
  virtual void read_during(std::span<const Reading> readings, FunctionRef<void()> meanwhile) {
    meanwhile();
    for (const Reading& reading : readings) read(reading.from, reading.to);
  }
  /// Between two buffers of the device. Waits for it.
  virtual void copy(Address to, Address from, std::size_t bytes) {
    std::vector<std::byte> on_host(bytes);
    read(from, on_host);
    to.buffer->write(to.offset, on_host);
  }
  /// Lets `launches` run beside later work, in order with other forks. Up to kMostForks may be open.
  virtual void fork(FunctionRef<void()> launches) { launches(); }
  /// Later work waits for all forks but the latest `open`. It ends every series of trainable steps, since a queue may
  /// gather their updates and refreshes until then.
  virtual void join(int /*open*/) {}
};

enum class Precision : std::uint8_t { fp32, fp16, bf16, int8 };

/// How much a device likes to do at once. Memory may allow less.
struct Concurrency {
  int contexts = 1;
  int batch = 1;
};

/// A processor, set up for one precision. Any thread may call it. It outlives all that it makes.
class Device {
 public:
  virtual ~Device() = default;

  /// With the memory that is free now.
  virtual DeviceInfo info() const = 0;
  virtual Precision precision() const = 0;
  virtual Concurrency concurrency() const = 0;
  /// Throws if this process cannot use the device, as a GPU after a fork.
  virtual void require_usable() const {}

  /// Whether it decodes any pictures itself, and whether an upload for this input takes this one.
  virtual bool decodes() const { return false; }
  virtual bool can_decode(const CodedPicture& /*picture*/, const Shape& /*input*/) const { return false; }
  /// Waits for the work that writes an image in a GPU's memory. Returns false if that is not this device's memory.
  virtual bool await_image(const ImageView& /*image*/) const { return false; }

  // Planning, which allocates nothing.

  /// Inner tensors all have the same block. `image_stride` is the room that one image takes.
  virtual Layout layout(const Shape& shape, Role role) const = 0;
  /// For a device whose convolutions differ in type. float32 stands for whatever `layout` gives.
  virtual ElementType operand_type(const ops::Convolution& convolution, const Shape& /*input*/) const {
    return convolution.quantization ? ElementType::uint8 : ElementType::float32;
  }
  /// Of an inner tensor that is stored in such another type.
  virtual Layout typed_layout(const Shape& shape, ElementType type) const {
    Layout typed = layout(shape, Role::inner);
    typed.type = type;
    return typed;
  }
  /// Whether it has a fast kernel for this convolution with a pooling epilogue. Every device must do the rest of an
  /// epilogue.
  virtual bool fuses_pool(const ops::Convolution& convolution, const Layout& input) const = 0;
  /// `lean` asks for the kernel that needs the least memory.
  virtual std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const = 0;
  /// Does the first steps of a chain in one kernel, if that is faster. A chain has at least two steps, none of them
  /// trainable. Each but the last has one input, and an output that is only read as the first input of the next.
  virtual Fusion fuse(std::span<const Step> /*chain*/) const { return {}; }
  /// One kernel that writes the outputs of both steps, if that is faster. Neither is trainable. The second has one
  /// input, which is the first's input or its output.
  virtual std::unique_ptr<Kernel> merge(const Step& /*first*/, const Step& /*second*/) const { return nullptr; }
  /// Whether it can so merge any convolution that `fuses_pool` with the pool of its output.
  virtual bool merges_pool() const { return false; }
  /// One kernel for two trainable steps, or null. The second's first input is the first's output, which is stored only
  /// if the second writes parameters. The kernel has the first's weights, and the other inputs and parameters of both.
  virtual std::unique_ptr<Kernel> fuse_trainable(const Step& /*first*/, const Step& /*second*/) const {
    return nullptr;
  }
  /// Whether `Queue::copy` does without the host.
  virtual bool copies_quickly() const { return false; }
  /// Whether it has `make_collage_upload`. Its buffers' handles are then pointers.
  virtual bool paints() const { return false; }
  /// For `DetectionPlan::scratch`. The heads have no addresses yet.
  virtual std::size_t detection_bytes(std::span<const DeviceHead> /*heads*/, int /*batch*/) const { return 0; }
  /// Device memory that an upload and a queue hold, and that `allocate` really takes.
  virtual std::size_t upload_bytes(const Shape& /*input*/) const { return 0; }
  virtual std::size_t queue_bytes(int /*batch*/) const { return 0; }
  virtual std::size_t allocation_bytes(std::size_t bytes) const { return bytes; }
  /// The largest single allocation, a multiple of the alignment. A larger Buffer is made of banks of this size, and
  /// nothing that a kernel addresses may cross from one into the next.
  virtual std::size_t bank_bytes() const { return SIZE_MAX; }

  virtual std::unique_ptr<Buffer> allocate(std::size_t bytes) const = 0;
  /// For inputs of up to this height and width.
  virtual std::unique_ptr<Upload> make_upload(const Shape& input) const = 0;
  virtual std::unique_ptr<CollageUpload> make_collage_upload(const CollageRoom& /*room*/) const { return nullptr; }
  /// For batches of up to `batch` images.
  virtual std::unique_ptr<Queue> make_queue(int batch) const = 0;
  /// See backend/nms.h.
  virtual std::unique_ptr<NmsRunner> make_nms_runner() const = 0;
};

}  // namespace nightglass
