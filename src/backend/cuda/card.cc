#include "backend/cuda/card.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/errors.h"
#include "base/strings.h"

namespace nightglass::cuda {
namespace {

constexpr int kMaxwell = 50;
constexpr int kTuring = 75;
constexpr int kAmpere = 80;
constexpr int kHopper = 90;
constexpr int kEarlyLaunchInGraphsVersion = 12030;

}  // namespace

int Capabilities::resident_blocks(std::size_t bytes) const {
  return static_cast<int>((shared_bytes + further_shared_bytes) / (bytes + reserved_shared_bytes));
}

std::size_t Capabilities::shared_bytes_for(int blocks) const {
  return std::min(shared_bytes, (shared_bytes + further_shared_bytes) / blocks - reserved_shared_bytes);
}

Capabilities capabilities_of(const Card& card, const Code& code) {
  const int architecture = std::min(card.architecture, code.architecture);
  const std::size_t reserved = card.architecture >= kAmpere ? kReservedSharedBytes : 0;
  return {.multiprocessors = card.multiprocessors,
          .shared_bytes = card.block_shared_bytes,
          .further_shared_bytes = card.multiprocessor_shared_bytes - card.block_shared_bytes,
          .reserved_shared_bytes = reserved,
          .tensor_cores = architecture >= kTuring,
          .emulates_tensor_cores = lacks_tensor_cores(card.name),
          .bf16 = architecture >= kAmpere,
          .async_copies = architecture >= kAmpere,
          .clusters = architecture >= kHopper && card.clusters,
          .early_launch = architecture >= kHopper && code.cuda_version >= kEarlyLaunchInGraphsVersion,
          .hopper = code.hopper && card.architecture == kHopper};
}

bool lacks_tensor_cores(std::string_view name) {
  // The driver has no attribute for it. These are the cards with a TU116 or TU117 chip.
  constexpr std::array<std::string_view, 4> kFamilies{"GTX 16", "MX450", "MX550", "CMP 30HX"};
  constexpr std::array<std::string_view, 7> kModels{"T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"};
  const auto is_model = [&](std::string_view word) { return std::ranges::count(kModels, word) > 0; };
  return std::ranges::any_of(kFamilies, [&](std::string_view family) { return name.find(family) != name.npos; }) ||
         std::ranges::any_of(split(name.substr(0, name.find(',')), ' '), is_model);
}

std::vector<std::string> precisions_of(int architecture) {
  if (architecture >= kAmpere) return {"fp16", "bf16", "fp32", "int8"};
  if (architecture >= kTuring) return {"fp16", "fp32", "int8"};
  return {"fp32"};
}

std::string explain_old_card(int architecture, int oldest) {
  const std::string remedy = architecture < kMaxwell
                                 ? "CUDA 12 has nothing for it, so use it through OpenCL"
                                 : fmt::format("Build again with -DCMAKE_CUDA_ARCHITECTURES={}{}", architecture,
                                               architecture < kTuring ? " and a CUDA 12 toolkit" : "");
  return fmt::format("the card has compute capability {}.{}, and this build needs {}.{} or later. {}",
                     architecture / 10, architecture % 10, oldest / 10, oldest % 10, remedy);
}

int usual_batch(const Card& card, int most) {
  // A few images fill a small card. More only make its kernels longer, while the display waits for them.
  const auto enough = static_cast<int>(std::bit_floor(static_cast<unsigned>(card.multiprocessors)));
  return card.time_limit ? std::min(most, enough) : most;
}

std::size_t free_shared_memory(std::size_t available, std::size_t total) {
  // The driver's own figure counts the cache of files as taken, and leaves nothing for the rest of the process.
  return std::min(available, total) / 4 * 3;
}

std::span<const Card> typical_cards() {
  static const std::array kCards{
      Card{50, 5, 48 << 10, 64 << 10, false, false, true, false, "GTX 960M"},
      Card{52, 13, 48 << 10, 96 << 10, false, false, true, false, "GTX 970"},
      Card{60, 56, 48 << 10, 64 << 10, false, true, false, false, "P100"},
      Card{61, 20, 48 << 10, 96 << 10, false, true, true, false, "GTX 1080"},
      Card{70, 80, 96 << 10, 96 << 10, false, true, false, false, "V100"},
      Card{75, 30, 64 << 10, 64 << 10, false, true, true, false, "RTX 2060"},
      Card{80, 56, 163 << 10, 164 << 10, false, true, false, false, "A30"},
      Card{86, 28, 99 << 10, 100 << 10, false, true, true, false, "RTX 3060"},
      Card{87, 8, 163 << 10, 164 << 10, false, true, false, true, "Orin Nano"},
      Card{89, 24, 99 << 10, 100 << 10, false, true, true, false, "RTX 4060"},
      Card{100, 148, 227 << 10, 228 << 10, true, true, false, false, "B200"},
      Card{120, 30, 99 << 10, 100 << 10, true, true, true, false, "RTX 5060"},
  };
  return kCards;
}

Card limited_to(const Card& card, std::string_view compute_capability) {
  std::vector<std::string> names;
  for (const Card& other : typical_cards()) {
    names.push_back(fmt::format("{}.{}", other.architecture / 10, other.architecture % 10));
    if (names.back() != compute_capability) continue;
    return {
        .architecture = other.architecture,
        .multiprocessors = std::min(card.multiprocessors, other.multiprocessors),
        .block_shared_bytes = std::min(card.block_shared_bytes, other.block_shared_bytes),
        .multiprocessor_shared_bytes = std::min(card.multiprocessor_shared_bytes, other.multiprocessor_shared_bytes),
        .clusters = card.clusters && other.clusters,
        .memory_pools = card.memory_pools && other.memory_pools,
        .time_limit = card.time_limit || other.time_limit,
        .host_memory = card.host_memory || other.host_memory,
        .name = fmt::format("{} with the limits of {}", card.name, other.name)};
  }
  fail<DeviceError>("NIGHTGLASS_CUDA_AS is \"{}\"; expected one of {}", compute_capability, join(names, ", "));
}

}  // namespace nightglass::cuda
