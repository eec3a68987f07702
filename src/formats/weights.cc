#include "formats/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <ranges>

#include "base/errors.h"
#include "formats/file_kind.h"

namespace nightglass {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are read as they lie in the file");

using Kind = StoredArray::Kind;

/// Where an array lies in the file.
struct Extent {
  int layer = 0;
  Kind kind = Kind::weights;
  std::uint64_t offset = 0;
  std::size_t count = 0;

  std::uint64_t end() const { return offset + count * sizeof(float); }
};

/// No branch and no floating point, so that it keeps up with reading.
bool all_usable(std::span<const float> values, Kind kind) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t overflow = 0;
  for (const float value : values) overflow |= (std::bit_cast<std::uint32_t>(value) & kExponent) + 0x00800000;
  if (overflow >> 31 != 0) return false;
  // Rounding can leave a variance just below zero, which the epsilon makes harmless.
  return kind != Kind::variance ||
         std::ranges::all_of(values, [](float v) { return v + ops::BatchNorm::kEpsilon > 0; });
}

/// A file, and where a network's arrays lie in it.
struct WeightsFile {
  InputFile file;
  std::uint64_t header_bytes = 0;
  bool transposed = false;
  std::vector<Extent> extents{};
  std::uint64_t needed = 0;  ///< The size of a file for the whole network.

  /// Throws InputError if the size is wrong because the file is something else.
  WeightsFile(const Network& network, InputFile input) : file(std::move(input)) {
    // Three numbers of a version, and a count of images that has had 64 bits since version 0.2.
    std::array<std::int32_t, 5> header{0, 2};
    if (file.size() >= 16) std::memcpy(header.data(), file.head(sizeof header).data(), file.size() < 20 ? 16 : 20);
    const auto [major, minor, revision, seen, last] = header;
    transposed = major > 1000 || minor > 1000;
    const std::uint64_t declared = 10 * std::int64_t{major} + minor >= 2 && major < 1000 && minor < 1000 ? 20 : 16;
    // PyTorch ports write either length under any version. The fifth number is 0 unless it is the first weight.
    const std::uint64_t apparent = last == 0 ? 20 : 16;
    lay_out(network, declared);
    if (!ends_with_layer()) lay_out(network, apparent);
    if (!ends_with_layer() && (major != 0 || minor != 0)) lay_out(network, declared);
    if (file.size() == needed) return;
    file.reject_wrong_file_type(fmt::format("a weights file of {} bytes", needed + 20 - header_bytes));
    reject_other_kinds(file, FileKind::weights);
  }

  void lay_out(const Network& network, std::uint64_t header) {
    needed = header_bytes = header;
    extents.clear();
    for (const StoredArray& array : network.arrays) {
      extents.push_back({array.layer, array.kind, needed, network.graph.parameters[array.parameter].size()});
      needed = extents.back().end();
    }
  }

  /// The first array that the file does not hold in full.
  auto first_missing() const {
    return std::ranges::find_if(extents, [&](const Extent& extent) { return extent.end() > file.size(); });
  }

  /// Whether the file holds the whole network, or some first layers and no more.
  bool ends_with_layer() const {
    const auto cut = first_missing();
    if (cut == extents.end()) return file.size() == needed;
    return cut != extents.begin() && cut->offset == file.size() && std::prev(cut)->layer != cut->layer;
  }

  void read(const Extent& extent, std::size_t first, std::span<float> out) const {
    file.read(extent.offset + first * sizeof(float), std::as_writable_bytes(out));
  }

  /// Arrays are asked for in any order, so this starts again from the top.
  [[noreturn]] void fail_at_first_bad_value() const {
    require_usable_values();
    fail<InputError>("{}: changed while it was read. Try again when nothing is writing to it", file.name());
  }

  void require_usable_values() const {
    constexpr std::array kNames{"biases", "batch-norm scales", "batch-norm means", "batch-norm variances", "weights"};
    std::array<float, 4096> buffer{};
    for (const Extent& extent : extents) {
      for (std::size_t first = 0; first < extent.count; first += buffer.size()) {
        const std::span values = std::span(buffer).first(std::min(buffer.size(), extent.count - first));
        read(extent, first, values);
        if (all_usable(values, extent.kind)) continue;
        const auto bad = std::ranges::find_if(values, [&](float v) { return !all_usable({&v, 1}, extent.kind); });
        const char* name = kNames[static_cast<std::size_t>(extent.kind)];
        if (std::isfinite(*bad)) {
          fail<InputError>(
              "{}: layer {} has the negative value {} in its {}. The file is damaged, or made for another cfg",
              file.name(), extent.layer, *bad, name);
        }
        fail<InputError>(
            "{}: layer {} has {} in its {}; expected finite numbers. Its training diverged or the file is "
            "damaged: use an earlier checkpoint",
            file.name(), extent.layer, std::isnan(*bad) ? "NaN" : "an infinite value", name);
      }
    }
  }
};

/// The number of classes with which the network would need `surplus` more bytes, if there is one.
std::optional<std::int64_t> fitting_classes(const Network& network, std::int64_t surplus) {
  const Graph& graph = network.graph;
  std::int64_t bytes_per_class = 0;
  for (const Node& node : graph.nodes) {
    const auto* head = std::get_if<ops::Head>(&node.op);
    if (head == nullptr) continue;
    for (const StoredArray& array : network.arrays) {
      if (array.layer != node.layer - 1 || head->kind == ops::Head::Kind::detection) continue;
      const std::size_t per_filter = array.kind == Kind::weights ? graph.parameters[array.parameter].columns : 1;
      bytes_per_class += static_cast<std::int64_t>(per_filter * head->anchors * sizeof(float));
    }
  }
  if (bytes_per_class == 0 || surplus % bytes_per_class != 0) return std::nullopt;
  const std::int64_t classes = network.classes + surplus / bytes_per_class;
  return classes > 0 ? std::optional(classes) : std::nullopt;
}

std::string explain_size(const Network& network, const WeightsFile& weights) {
  const std::uint64_t size = weights.file.size();
  const auto cut = weights.first_missing();
  if (size <= weights.header_bytes) return "It ends before layer 0. Copy or download it again";
  if (cut == weights.extents.end()) return "It belongs to another model, or to this one with other classes or filters";
  if (weights.ends_with_layer()) {
    return fmt::format(
        "It ends before layer {}, so it is a backbone file, with layers 0 to {} only: a start for "
        "training, not a finished model",
        cut->layer, cut->layer - 1);
  }
  if (2 * size == weights.needed + weights.header_bytes) return "Its size fits 16-bit values. Save them as float32";
  return fmt::format(
      "The data ends in layer {} (line {}). The file is cut short, or belongs to another model or "
      "number of classes",
      cut->layer, network.cfg.layers[cut->layer].line());
}

[[noreturn]] void fail_for_size(const Network& network, const WeightsFile& weights) {
  const InputFile& file = weights.file;
  std::string message = fmt::format("{}: has {} bytes, and {} needs {}. {}", file.name(), file.size(), network.cfg_name,
                                    weights.needed, explain_size(network, weights));
  if (const auto classes = fitting_classes(network, static_cast<std::int64_t>(file.size() - weights.needed))) {
    message += fmt::format(". Its size would be right for classes={}, and the cfg has {}", *classes, network.classes);
  }
  fail_with_warnings(message, network.cfg);
}

/// A download that reserves its file's size and then stops leaves zeros. Throws InputError for zeros that no training
/// gives, and returns a warning, or nothing, for those that pruning could explain. `extents` are the arrays in use.
std::string check_zeros(const Network& network, const WeightsFile& weights) {
  constexpr std::string_view kCause = "as an interrupted download or copy leaves. Get the file again";
  const std::vector<Extent>& extents = weights.extents;
  const auto is_zero = [](float value) { return std::bit_cast<std::uint32_t>(value) == 0; };
  const auto values = [&](const Extent& extent, std::size_t most) {
    std::vector<float> last(std::min(most, extent.count));
    weights.read(extent, extent.count - last.size(), last);
    return last;
  };
  const auto all_zero = [&](const Extent& extent) {
    return std::ranges::all_of(values(extent, extent.count), is_zero);
  };
  for (std::size_t i = 0; i < extents.size(); ++i) {
    // The means lie between the scales and the variances.
    if (extents[i].kind != Kind::scale || !all_zero(extents[i]) || !all_zero(extents[i + 2])) continue;
    fail<InputError>("{}: has only zeros for the batch norm of layer {}, from byte {}, {}", weights.file.name(),
                     extents[i].layer, extents[i].offset, kCause);
  }

  constexpr std::size_t kMostRead = 1 << 20;
  constexpr std::size_t kRun = 16;  // values in a row that are no accident
  if (extents.empty() || !std::ranges::all_of(values(extents.back(), kRun), is_zero)) return "";
  const std::vector<float> last = values(extents.back(), kMostRead);
  const auto before = std::ranges::find_if_not(last | std::views::reverse, is_zero);
  const auto zeros = static_cast<std::size_t>(before - last.rbegin());
  const bool after_dense = last.size() - zeros >= kRun && std::ranges::none_of(before, before + kRun, is_zero);
  if (zeros < kRun || (zeros < last.size() && !after_dense)) return "";
  const std::string message =
      fmt::format("{}: layer {} ends in {} zeros", weights.file.name(), extents.back().layer, zeros);
  const std::size_t filter = network.graph.parameters[network.arrays[extents.size() - 1].parameter].columns;
  // Pruning clears whole filters.
  if (after_dense && zeros > filter && zeros % filter != 0) fail<InputError>("{}, {}", message, kCause);
  return fmt::format("{}, {}, unless it was pruned", message, kCause);
}

WeightsFile leading_layers(WeightsFile weights, int layers) {
  std::erase_if(weights.extents, [&](const Extent& extent) { return extent.layer >= layers; });
  return weights;
}

}  // namespace

StartingWeights inspect_starting_weights(const Network& network, const InputFile& file) {
  const WeightsFile weights(network, file);
  StartingWeights start{static_cast<int>(network.layers.size()), weights.needed};
  if (file.size() < weights.needed) {
    if (!weights.ends_with_layer()) fail_for_size(network, weights);
    start.layers = weights.first_missing()->layer;
  } else if (file.size() > weights.needed) {
    start.other_classes = fitting_classes(network, static_cast<std::int64_t>(file.size() - weights.needed));
    for (const Node& node : network.graph.nodes) {
      const bool is_head = std::holds_alternative<ops::Head>(node.op);
      if (is_head && start.other_classes) start.layers = std::min(start.layers, node.layer - 1);
    }
  }
  const WeightsFile used = leading_layers(weights, start.layers);
  used.require_usable_values();
  check_zeros(network, used);
  constexpr std::size_t kVersionBytes = 12;
  file.read(kVersionBytes,
            std::as_writable_bytes(std::span(&start.seen, 1)).first(weights.header_bytes - kVersionBytes));
  return start;
}

void attach_weights(Network& network, const InputFile& file) {
  if (const WeightsFile weights(network, file); file.size() != weights.needed) fail_for_size(network, weights);
  attach_leading_weights(network, file, static_cast<int>(network.layers.size()));
}

void attach_leading_weights(Network& network, const InputFile& file, int layers) {
  const auto weights = std::make_shared<WeightsFile>(leading_layers({network, file}, layers));
  if (weights->first_missing() != weights->extents.end()) fail_for_size(network, {network, file});
  if (std::string warning = check_zeros(network, *weights); !warning.empty())
    network.warnings.push_back(std::move(warning));
  for (std::size_t i = 0; i < weights->extents.size(); ++i) {
    using Transposed = StoredArray::Transposed;
    const StoredArray& array = network.arrays[i];
    const bool transposed =
        array.transposed == Transposed::yes || (array.transposed == Transposed::if_file_is && weights->transposed);
    set_stored_source(network.graph.parameters[array.parameter], transposed,
                      [weights, extent = weights->extents[i]](std::size_t first, std::span<float> out) {
                        weights->read(extent, first, out);
                        if (!all_usable(out, extent.kind)) weights->fail_at_first_bad_value();
                      });
  }
}

std::vector<std::byte> encode_weights(const Network& network, std::uint64_t seen,
                                      FunctionRef<std::vector<float>(const StoredArray&)> values_of) {
  constexpr std::array<std::int32_t, 3> kVersion{0, 2, 5};
  std::size_t size = sizeof kVersion + sizeof seen;
  for (const StoredArray& array : network.arrays)
    size += network.graph.parameters[array.parameter].size() * sizeof(float);

  std::vector<std::byte> file(size);
  auto next = file.begin();
  const auto append = [&](auto values) { next = std::ranges::copy(std::as_bytes(values), next).out; };
  append(std::span(kVersion));
  append(std::span(&seen, 1));
  for (const StoredArray& array : network.arrays) {
    const std::vector<float> values = values_of(array);
    if (array.transposed != StoredArray::Transposed::yes) {
      append(std::span(values));
      continue;
    }
    const Parameter& parameter = network.graph.parameters[array.parameter];
    for (std::size_t column = 0; column < parameter.columns; ++column) {
      for (std::size_t row = 0; row < parameter.rows; ++row)
        append(std::span(&values[row * parameter.columns + column], 1));
    }
  }
  return file;
}

}  // namespace nightglass
