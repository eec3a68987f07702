#include "formats/calibration.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/checksum.h"
#include "base/errors.h"
#include "base/strings.h"
#include "formats/file_kind.h"

namespace nightglass {
namespace {

constexpr std::uint32_t kCalibrationVersion = 1;
constexpr std::uint64_t kMostCalibrationBytes = std::uint64_t{256} << 20;

struct CalibrationHeader {
  std::array<char, kCalibrationMagic.size()> magic{};
  std::uint32_t version = kCalibrationVersion;
  std::uint32_t convolutions = 0;
  std::uint64_t network = 0;
  std::uint64_t weights = 0;
};

/// Of what decides the values inside the network. The size, the anchors and what only training reads may change.
std::uint64_t network_fingerprint(const Cfg& cfg) {
  // clang-format off
  constexpr std::array kKeys{
      "activation", "antialiasing", "atoms", "batch_normalize", "binary", "crop_height", "crop_width", "dilation",
      "filters", "flipped", "from", "group_id", "groups", "layers", "maxpool_depth", "noadjust", "out_channels", "output", "pad",
      "padding", "reverse", "scale", "scale_wh", "share_index", "size", "stride", "stride_x", "stride_y",
      "weights_normalization", "weights_type", "xnor"};
  // clang-format on
  std::string text;
  for (const Section& section : cfg.layers) {
    text += fmt::format("[{}]", section.name());
    for (const char* key : kKeys) {
      if (const Section::Entry* entry = section.find(key)) text += fmt::format("{}={};", key, entry->value);
    }
  }
  return checksum(std::as_bytes(std::span(text)));
}

/// Every load of an int8 model computes it, so it takes eight bytes at a time, and `checksum` would take one.
std::uint64_t weights_fingerprint(const ModelFiles& files) {
  if (!files.weights) return 0;
  const InputFile& file = files.weights->file;
  std::uint64_t hash = file.size();
  std::vector<std::uint64_t> words;
  file.for_each_piece([&](std::span<const std::byte> piece) {
    words.assign(ceil_div(piece.size(), sizeof hash), 0);
    std::memcpy(words.data(), piece.data(), piece.size());
    for (const std::uint64_t word : words) hash = (std::rotl(hash, 29) ^ word) * 0x9E3779B97F4A7C15;
  });
  return hash;
}

class CalibrationReader {
 public:
  explicit CalibrationReader(const InputFile& file)
      : name_(file.name()), contents_(file.read_all(kMostCalibrationBytes)), rest_(contents_) {}

  void require(bool is_whole) const {
    if (!is_whole) fail<InputError>("{}: is damaged or cut short. Copy it again, or run `nightglass quantize`", name_);
  }

  /// Takes it off the end.
  void verify_checksum() {
    std::uint64_t stored = 0;
    require(rest_.size() >= sizeof stored);
    rest_.remove_suffix(sizeof stored);
    const auto all = std::as_bytes(std::span(contents_));
    std::memcpy(&stored, all.last(sizeof stored).data(), sizeof stored);
    require(stored == checksum(all.first(all.size() - sizeof stored)));
  }

  template <class T>
  T take() {
    T value{};
    require(rest_.size() >= sizeof value);
    std::memcpy(static_cast<void*>(&value), rest_.data(), sizeof value);
    rest_.remove_prefix(sizeof value);
    return value;
  }

  /// Each is finite and above `floor`.
  std::vector<float> take_floats(float floor) {
    std::vector<float> values;
    for (auto count = take<std::uint32_t>(); count > 0; --count) {
      values.push_back(take<float>());
      require(std::isfinite(values.back()) && values.back() > floor);
    }
    return values;
  }

  Calibration::Convolution take_convolution() {
    Calibration::Convolution one{take<std::int32_t>(),
                                 {take<float>(), take<std::int32_t>()},
                                 take_floats(0),
                                 take_floats(0),
                                 take_floats(-INFINITY)};
    const auto [scale, zero_point] = one.input;
    require((scale == 0 || (scale > 0 && std::isnormal(scale))) && zero_point >= 0 && zero_point <= 255);
    return one;
  }

  bool is_at_end() const { return rest_.empty(); }

 private:
  std::string name_;
  std::string contents_;
  std::string_view rest_;
};

}  // namespace

std::string implied_precision(const std::string& precision, const std::filesystem::path& calibration) {
  const std::string lower = lower_case(precision);
  if (calibration.empty()) return lower == "int8" ? lower : precision;
  if (lower != "auto" && lower != "int8")
    fail<ArgumentError>("precision is {}, and a calibration is only for int8. Leave out one of the two", precision);
  return "int8";
}

std::filesystem::path usual_calibration_path(const ModelFiles& files) {
  std::filesystem::path path = files.weights ? files.weights->path : files.cfg.path;
  if (path.empty()) path = files.name;
  // Any other ending may be part of the name, as in net.conv.29.
  if (!files.weights || lower_case(path.extension().string()) == ".weights") path.replace_extension();
  return path += ".calibration";
}

std::optional<ModelFile> find_calibration(const ModelFiles& files, const std::filesystem::path& given) {
  const std::filesystem::path path = given.empty() ? usual_calibration_path(files) : given;
  std::error_code ignored;
  if (given.empty() && !std::filesystem::exists(path, ignored)) return std::nullopt;
  return ModelFile{InputFile::open(path), path};
}

void fail_missing_calibration(const ModelFiles& files) {
  fail<InputError>(
      "{}: int8 needs a calibration, and there is no {}. Make it from a few pictures with `nightglass quantize MODEL "
      "PICTURES`, or name the calibration file",
      files.name, usual_calibration_path(files).string());
}

Calibration read_calibration(const InputFile& file, const ModelFiles& files, const Cfg& cfg) {
  reject_other_kinds(file, FileKind::calibration);
  if (!kCalibrationMagic.starts_with(file.head(kCalibrationMagic.size())))
    fail<InputError>("{}: is not a calibration file, or is damaged. `nightglass quantize` makes one", file.name());
  CalibrationReader reader(file);
  const auto header = reader.take<CalibrationHeader>();
  if (header.version != kCalibrationVersion) {
    fail<InputError>("{}: has format version {}; expected {}. Use a newer nightglass, or run `nightglass quantize`",
                     file.name(), header.version, kCalibrationVersion);
  }
  reader.verify_checksum();
  if (header.network != network_fingerprint(cfg)) {
    fail<InputError>("{}: was made for another network than {}. Run `nightglass quantize` for this one", file.name(),
                     files.cfg.file.name());
  }
  if (files.weights && header.weights != weights_fingerprint(files)) {
    fail<InputError>("{}: was made for other weights than {} holds now. Run `nightglass quantize` again", file.name(),
                     files.weights->file.name());
  }
  Calibration calibration{file.name()};
  while (calibration.convolutions.size() < header.convolutions)
    calibration.convolutions.push_back(reader.take_convolution());
  reader.require(reader.is_at_end());
  return calibration;
}

std::vector<std::byte> encode_calibration(const Calibration& calibration, const ModelFiles& files, const Cfg& cfg) {
  std::vector<std::byte> bytes;
  const auto put = [&](const auto& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), std::back_inserter(bytes));
  };
  CalibrationHeader header{.convolutions = static_cast<std::uint32_t>(calibration.convolutions.size()),
                           .network = network_fingerprint(cfg),
                           .weights = weights_fingerprint(files)};
  std::ranges::copy(kCalibrationMagic, header.magic.begin());
  put(header);
  for (const Calibration::Convolution& one : calibration.convolutions) {
    put(std::int32_t{one.layer});
    put(one.input.scale);
    put(std::int32_t{one.input.zero_point});
    for (const std::vector<float>* values : {&one.input_factors, &one.output_factors, &one.bias_corrections}) {
      put(static_cast<std::uint32_t>(values->size()));
      std::ranges::for_each(*values, put);
    }
  }
  put(checksum(bytes));
  return bytes;
}

}  // namespace nightglass
