#include "runtime/counted_heap.h"

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "base/fault.h"

namespace {

std::atomic<std::int64_t> live{0};
std::atomic<std::int64_t> peak{0};

// Before each block: its size. The allocator's own idea of that changes from one call to the next.
struct alignas(std::max_align_t) Header {
  std::int64_t bytes;
};

void* allocate(std::size_t bytes) noexcept {
  auto* const header =
      static_cast<Header*>(nightglass::injected_fault() ? nullptr : std::malloc(sizeof(Header) + bytes));
  if (header == nullptr) return nullptr;
  header->bytes = static_cast<std::int64_t>(bytes);
  const std::int64_t now = live += header->bytes;
  if (now > peak) peak = now;
  return header + 1;
}

void release(void* memory) noexcept {
  if (memory == nullptr) return;
  Header* const header = static_cast<Header*>(memory) - 1;
  live -= header->bytes;
  std::free(header);
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (void* memory = allocate(bytes)) return memory;
  throw std::bad_alloc();
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(bytes);
}

void operator delete(void* memory) noexcept {
  release(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  release(memory);
}

namespace nightglass::test::heap {

std::int64_t live_bytes() {
  return live;
}

std::int64_t take_peak_bytes() {
  return peak.exchange(live);
}

}  // namespace nightglass::test::heap
