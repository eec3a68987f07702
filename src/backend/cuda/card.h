#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a card has, and what follows from that. Nothing here calls CUDA.
namespace nightglass::cuda {

/// The shared memory that a block may have on every card. More has to be asked for.
inline constexpr std::size_t kDefaultSharedBytes = 48 << 10;
/// What the system takes of a multiprocessor's shared memory for each block, from Ampere on.
inline constexpr std::size_t kReservedSharedBytes = 1024;

/// As the driver describes it.
struct Card {
  int architecture = 0;  ///< 75 for compute capability 7.5.
  int multiprocessors = 1;
  std::size_t block_shared_bytes = kDefaultSharedBytes;
  std::size_t multiprocessor_shared_bytes = kDefaultSharedBytes;
  bool clusters = false;
  bool memory_pools = true;
  bool time_limit = false;   ///< A display's watchdog ends kernels that take long.
  bool host_memory = false;  ///< It has no memory of its own.
  std::string name{};
};

/// The kernels that the driver picked for a card, which may be those for an older one.
struct Code {
  int architecture = 0;
  bool hopper = false;   ///< That for sm_90a.
  int cuda_version = 0;  ///< The lesser of the driver's and the runtime's: 12030 for 12.3.
};

/// What the choice of kernels depends on.
struct Capabilities {
  int multiprocessors = 1;
  std::size_t shared_bytes = 0;                              ///< The most that one block may have.
  std::size_t further_shared_bytes = kReservedSharedBytes;   ///< What a multiprocessor has beyond that.
  std::size_t reserved_shared_bytes = kReservedSharedBytes;  ///< For each block.
  bool tensor_cores = false;                                 ///< Their instructions, at least.
  bool emulates_tensor_cores = false;
  bool bf16 = false;
  bool async_copies = false;  ///< Without them, only one stage can be on its way to shared memory.
  bool clusters = false;      ///< Blocks can read each other's shared memory.
  bool early_launch = false;  ///< A kernel can start while the one before it runs.
  bool hopper = false;        ///< The code for sm_90a is loaded.
  /// For tests and tuning: which of a Hopper GEMM's tilings to take instead of the best, counted round and round.
  std::optional<std::size_t> tiling{};

  bool operator==(const Capabilities&) const = default;

  /// How many blocks with this much shared memory a multiprocessor holds.
  int resident_blocks(std::size_t bytes) const;
  /// The reverse: the most that each of so many may have.
  std::size_t shared_bytes_for(int blocks) const;
};

Capabilities capabilities_of(const Card& card, const Code& code);

/// Whether a card of this name only emulates them, which is slower than fp32.
bool lacks_tensor_cores(std::string_view name);
/// Those that code for this architecture has, as in DeviceInfo.
std::vector<std::string> precisions_of(int architecture);
/// The problem, with its remedy, of a card that is older than the `oldest` code of this build.
std::string explain_old_card(int architecture, int oldest);
/// The images of a batch unless the caller says otherwise, which are at most `most`.
int usual_batch(const Card& card, int most);
/// What a model may take on a card with `host_memory`, of what the host has `available`.
std::size_t free_shared_memory(std::size_t available, std::size_t total);

/// A small card of each architecture, with NVIDIA's published limits.
std::span<const Card> typical_cards();
/// `card` with the limits of the typical one of a compute capability, such as "6.1". Throws DeviceError.
Card limited_to(const Card& card, std::string_view compute_capability);

}  // namespace nightglass::cuda
