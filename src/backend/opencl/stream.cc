#include "backend/opencl/stream.h"

#include <algorithm>
#include <cmath>

namespace nightglass::opencl {

Grid grid_of(const Accelerator& accelerator, std::int64_t items, double item_effort) {
  const int group = accelerator.group_items();
  return {ceil_div(items, group), group, group * item_effort};
}

void wait_for(const Accelerator& accelerator, Owned<cl_event> event) {
  cl_event handle = event.get();
  if (event) check(accelerator.id(), "wait for the device", [&] { return cl().clWaitForEvents(1, &handle); });
}

Argument::Argument(const Address& address) : kind_(Kind::address), location_(BankedBuffer::locate(address)) {}

Argument::Argument(const DeviceTensor& tensor) : kind_(Kind::tensor), location_(BankedBuffer::locate(tensor.address)) {
  const Layout& layout = tensor.layout;
  const bool in_quads = layout.block() == kQuad;
  const auto first = static_cast<std::int64_t>(location_.offset / element_bytes(layout.type));
  view_ = {.shape = layout.shape,
           .padding = layout.padding,
           .offset = static_cast<int>(first + layout.index(0, 0, 0, 0)),
           .image_stride = static_cast<int>(layout.image_stride),
           .channel_stride = in_quads ? 1 : static_cast<int>(layout.block_stride),
           .pixel_stride = static_cast<int>(layout.pixel_stride),
           .is_half = layout.type == ElementType::float16,
           .reads_quads = in_quads && layout.starts_on_block(),
           .writes_quads = in_quads && layout.owns_its_blocks()};
}

cl_int Argument::set(cl_kernel kernel, cl_uint& index) const {
  const auto next = [&](std::size_t bytes, const void* value) {
    return cl().clSetKernelArg(kernel, index++, bytes, value);
  };
  if (kind_ == Kind::value) return next(value_.size(), value_.data());
  if (const cl_int code = next(sizeof(cl_mem), static_cast<const void*>(&location_.bank)); code != CL_SUCCESS)
    return code;
  const auto offset = static_cast<cl_uint>(location_.offset);
  return kind_ == Kind::tensor ? next(sizeof view_, &view_) : next(sizeof offset, &offset);
}

void Stream::launch(const ClKernel& compiled, const Grid& grid, std::initializer_list<Argument> arguments,
                    cl_event after) {
  const Traits& traits = accelerator_.traits();
  // A work-group on each unit takes no longer than one alone.
  const double most_groups = std::max<double>(traits.launch_effort / grid.group_effort, traits.units);
  const auto pieces = static_cast<std::int64_t>(std::ceil(static_cast<double>(grid.groups) / most_groups));
  for (std::int64_t piece = 0; piece < pieces; ++piece) {
    const auto first = static_cast<int>(grid.groups * piece / pieces);
    const std::int64_t groups = grid.groups * (piece + 1) / pieces - first;
    const std::size_t group_items = grid.group_items;
    const std::size_t items = groups * group_items;
    const auto call = [&](cl_kernel kernel, cl_event* event) {
      cl_uint index = 0;
      cl_int code = Argument(first).set(kernel, index);
      for (const Argument& argument : arguments) {
        if (code == CL_SUCCESS) code = argument.set(kernel, index);
      }
      if (code != CL_SUCCESS) return code;
      return cl().clEnqueueNDRangeKernel(queue_.get(), kernel, 1, nullptr, &items, &group_items,
                                         after != nullptr ? 1 : 0, after != nullptr ? &after : nullptr, event);
    };
    enqueue(static_cast<double>(groups) * grid.group_effort, [&](cl_event* event) {
      compiled.use([&](cl_kernel kernel) { check(traits.id, compiled.action(), [&] { return call(kernel, event); }); });
    });
  }
}

void Stream::take_turn(FunctionRef<void()> launches) {
  std::unique_lock turn(accelerator_.turns());
  const std::unique_ptr<Stream, void (*)(Stream*)> end(this, [](Stream* stream) { stream->turn_ = nullptr; });
  turn_ = &turn;
  launches();
}

void Stream::clear(Address address, std::size_t bytes) {
  const cl_uint zero = 0;
  BankedBuffer::for_each_part(address, bytes, [&](Location part, std::size_t /*first*/, std::size_t count) {
    enqueue(0, [&](cl_event* event) {
      check(accelerator_.id(), "clear memory", [&] {
        return cl().clEnqueueFillBuffer(queue_.get(), part.bank, &zero, sizeof zero, part.offset, count, 0, nullptr,
                                        event);
      });
    });
  });
}

void Stream::write(Address to, std::span<const std::byte> bytes) {
  BankedBuffer::for_each_part(to, bytes.size(), [&](Location part, std::size_t first, std::size_t count) {
    enqueue(0, [&](cl_event* event) {
      check(accelerator_.id(), "write to the device", [&] {
        return cl().clEnqueueWriteBuffer(queue_.get(), part.bank, CL_TRUE, part.offset, count, &bytes[first], 0,
                                         nullptr, event);
      });
    });
  });
}

void Stream::read(Address from, std::span<std::byte> to) {
  BankedBuffer::for_each_part(from, to.size(), [&](Location part, std::size_t first, std::size_t count) {
    check(accelerator_.id(), "read a result", [&] {
      return cl().clEnqueueReadBuffer(queue_.get(), part.bank, CL_TRUE, part.offset, count, &to[first], 0, nullptr,
                                      nullptr);
    });
    forget_bundles();
  });
}

void Stream::finish() {
  check(accelerator_.id(), "wait for the device", [&] { return cl().clFinish(queue_.get()); });
  forget_bundles();
}

void Stream::enqueue(double effort, FunctionRef<void(cl_event*)> command) {
  effort_ += effort;
  if (++commands_ < kBundleCommands && effort_ < accelerator_.traits().launch_effort) return command(nullptr);

  commands_ = 0;
  effort_ = 0;
  cl_event end = nullptr;
  command(&end);
  bundle_ends_[bundle_].reset(end);
  check(accelerator_.id(), "submit work", [&] { return cl().clFlush(queue_.get()); });
  bundle_ = (bundle_ + 1) % kBundles;
  if (!bundle_ends_[bundle_]) return;
  if (turn_ != nullptr) turn_->unlock();
  wait_for(accelerator_, std::move(bundle_ends_[bundle_]));
  if (turn_ != nullptr) turn_->lock();
}

void Stream::forget_bundles() {
  bundle_ends_ = {};
  commands_ = 0;
  effort_ = 0;
}

}  // namespace nightglass::opencl
