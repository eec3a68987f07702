#include "harness.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <new>

#include "nightglass/error.h"

namespace nightglass::fuzz {

void attempt(std::string_view file, FunctionRef<void()> parse) {
  try {
    parse();
  } catch (const InputError& error) {
    require(std::string_view(error.what()).find(file) != std::string_view::npos, error.what());
  } catch (const MemoryError&) {     // NOLINT(bugprone-empty-catch): see operator new
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "finding: %s\n", what);
  std::abort();
}

InputFile in_memory(const char* name, std::string_view bytes) {
  return InputFile::from_memory(name, std::as_bytes(std::span(bytes)));
}

std::filesystem::path on_disk(const char* name, std::string_view bytes) {
  std::filesystem::remove(name);  // some file systems flush a file that is replaced
  require(static_cast<bool>(std::ofstream(name, std::ios::binary) << bytes << std::flush), "it cannot write");
  return name;
}

}  // namespace nightglass::fuzz

// A few bytes can describe a picture of a gigabyte, which is within the limits but would take all the time. So memory
// runs out early here, where the sanitizer's own operator would abort. It still sees every block, through malloc.
void* operator new(std::size_t bytes) {
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void* operator new[](std::size_t bytes) {
  return operator new(bytes);
}

void operator delete[](void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:alloc_dealloc_mismatch=0";
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  nightglass::fuzz::test_one({reinterpret_cast<const char*>(data), size});
  return 0;
}
