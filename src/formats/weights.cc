#include "formats/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <memory>

#include "base/errors.h"
#include "formats/file_kind.h"
#include "formats/stored_source.h"

namespace nightglass {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are read as they lie in the file");

using Kind = StoredArray::Kind;

struct Header {
  std::uint64_t bytes = 20;
  bool transposed = false;
};

Header read_header(const InputFile& file) {
  std::array<std::int32_t, 2> version{};
  if (file.size() < sizeof version) return {};
  file.read(0, std::as_writable_bytes(std::span(version)));
  const auto [major, minor] = version;
  const bool wide_counter = 10 * std::int64_t{major} + minor >= 2 && major < 1000 && minor < 1000;
  return {wide_counter ? 20U : 16U, major > 1000 || minor > 1000};
}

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

struct WeightsFile {
  InputFile file;
  std::vector<Extent> extents{};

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

std::string explain_size(const Network& network, const std::vector<Extent>& extents, std::uint64_t size) {
  if (size < 16 || (!extents.empty() && size <= extents.front().offset)) {
    return "It ends before layer 0. Copy or download it again";
  }
  const auto cut = std::ranges::find_if(extents, [&](const Extent& extent) { return extent.end() > size; });
  if (cut == extents.end()) return "It belongs to another model, or to this one with other classes or filters";
  if (cut->offset == size && std::prev(cut)->layer != cut->layer) {
    return fmt::format(
        "It ends before layer {}, so it is a backbone file, with layers 0 to {} only: a start for "
        "training, not a finished model",
        cut->layer, cut->layer - 1);
  }
  return fmt::format(
      "The data ends in layer {} (line {}). The file is cut short, or belongs to another model or "
      "number of classes",
      cut->layer, network.cfg.layers[cut->layer].line());
}

/// Returns the bytes that the whole network needs.
std::uint64_t lay_out(const Network& network, const Header& header, std::vector<Extent>& extents) {
  std::uint64_t needed = header.bytes;
  for (const StoredArray& array : network.arrays) {
    extents.push_back({array.layer, array.kind, needed, network.graph.parameters[array.parameter].size()});
    needed = extents.back().end();
  }
  return needed;
}

void reject_other_files(const InputFile& file, const Header& header, std::uint64_t needed) {
  file.reject_wrong_file_type(fmt::format("a weights file of {} bytes", needed + 20 - header.bytes));
  reject_other_kinds(file, FileKind::weights);
}

[[noreturn]] void fail_for_size(const Network& network, const WeightsFile& weights, std::uint64_t needed) {
  const InputFile& file = weights.file;
  std::string message = fmt::format("{}: has {} bytes, and {} needs {}. {}", file.name(), file.size(), network.cfg_name,
                                    needed, explain_size(network, weights.extents, file.size()));
  if (const auto classes = fitting_classes(network, static_cast<std::int64_t>(file.size() - needed))) {
    message += fmt::format(". Its size would be right for classes={}, and the cfg has {}", *classes, network.classes);
  }
  fail_with_warnings(message, network.cfg);
}

}  // namespace

StartingWeights inspect_starting_weights(const Network& network, const InputFile& file) {
  const Header header = read_header(file);
  WeightsFile weights{file};
  StartingWeights start{static_cast<int>(network.layers.size()), lay_out(network, header, weights.extents)};
  if (file.size() != start.needed_bytes) reject_other_files(file, header, start.needed_bytes);
  if (file.size() < start.needed_bytes) {
    const auto cut = std::ranges::find(weights.extents, file.size(), &Extent::offset);
    if (cut == weights.extents.end() || cut == weights.extents.begin() || std::prev(cut)->layer == cut->layer) {
      fail_for_size(network, weights, start.needed_bytes);
    }
    start.layers = cut->layer;
  } else if (file.size() > start.needed_bytes) {
    start.other_classes = fitting_classes(network, static_cast<std::int64_t>(file.size() - start.needed_bytes));
    for (const Node& node : network.graph.nodes) {
      const bool is_head = std::holds_alternative<ops::Head>(node.op);
      if (is_head && start.other_classes) start.layers = std::min(start.layers, node.layer - 1);
    }
  }
  std::erase_if(weights.extents, [&](const Extent& extent) { return extent.layer >= start.layers; });
  weights.require_usable_values();
  constexpr std::size_t kVersionBytes = 12;
  file.read(kVersionBytes, std::as_writable_bytes(std::span(&start.seen, 1)).first(header.bytes - kVersionBytes));
  return start;
}

void require_leading_weights(const Network& network, const InputFile& file, int layers) {
  const Header header = read_header(file);
  WeightsFile weights{file};
  const std::uint64_t needed = lay_out(network, header, weights.extents);
  if (file.size() != needed) reject_other_files(file, header, needed);
  const auto is_cut = [&](const Extent& extent) { return extent.layer < layers && extent.end() > file.size(); };
  if (std::ranges::any_of(weights.extents, is_cut)) fail_for_size(network, weights, needed);
}

void attach_weights(Network& network, const InputFile& file) {
  const Header header = read_header(file);
  WeightsFile weights{file};
  if (const std::uint64_t needed = lay_out(network, header, weights.extents); file.size() != needed) {
    reject_other_files(file, header, needed);
    fail_for_size(network, weights, needed);
  }
  attach_leading_weights(network, file, static_cast<int>(network.layers.size()));
}

void attach_leading_weights(Network& network, const InputFile& file, int layers) {
  const Header header = read_header(file);
  const auto weights = std::make_shared<WeightsFile>(WeightsFile{file});
  lay_out(network, header, weights->extents);
  for (std::size_t i = 0; i < network.arrays.size() && network.arrays[i].layer < layers; ++i) {
    using Transposed = StoredArray::Transposed;
    const StoredArray& array = network.arrays[i];
    const bool transposed =
        array.transposed == Transposed::yes || (array.transposed == Transposed::if_file_is && header.transposed);
    set_stored_source(network.graph.parameters[array.parameter], transposed,
                      [weights, extent = weights->extents[i]](std::size_t first, std::span<float> out) {
                        weights->read(extent, first, out);
                        if (!all_usable(out, extent.kind)) weights->fail_at_first_bad_value();
                      });
  }
}

}  // namespace nightglass
