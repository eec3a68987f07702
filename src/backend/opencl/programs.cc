#include "backend/opencl/programs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "backend/opencl/arguments.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/os.h"
#include "base/output.h"
#include "base/strings.h"

namespace nightglass::embedded {
using Text = std::span<const std::byte>();
Text blocks_cl, combined_nms_cl, common_cl, detection_cl, layers_cl, losses_cl, panels_cl, portable_cl, gemm_cl, mma_cl,
    reductions_cl, sampling_cl, selection_cl, step_cl, tile_cl;
Text activation_h, box_h, box_losses_h, derivatives_h, evaluate_h, head_h, losses_h, operands_h, reductions_h,
    sampling_h, softmax_h;
}  // namespace nightglass::embedded

namespace nightglass::opencl {
namespace {

struct ProgramFiles {
  const char* name;
  std::vector<embedded::Text*> files;  ///< After those that every program has.
};

ProgramFiles files_of(Source source) {
  using namespace embedded;
  const std::map<Source, ProgramFiles> programs{
      {Source::layers, {"layers", {box_h, head_h, evaluate_h, layers_cl}}},
      {Source::derivatives, {"derivatives", {derivatives_h}}},
      {Source::reductions, {"reductions", {reductions_h, reductions_cl}}},
      {Source::losses, {"losses", {box_h, head_h, box_losses_h, losses_h, losses_cl}}},
      {Source::gemm, {"gemm", {blocks_cl, tile_cl, gemm_cl}}},
      {Source::mma, {"mma", {blocks_cl, tile_cl, mma_cl}}},
      {Source::panels, {"panels", {blocks_cl, panels_cl}}},
      {Source::sampling, {"sampling", {sampling_h, sampling_cl}}},
      {Source::detection, {"detection", {selection_cl, box_h, head_h, detection_cl}}},
      {Source::combined_nms, {"combined_nms", {selection_cl, box_h, combined_nms_cl}}},
  };
  return programs.at(source);
}

std::string source_text(const ProgramFiles& parts) {
  using namespace embedded;
  std::string text = declarations();
  const auto add = [&](Text* file) { text.append(reinterpret_cast<const char*>(file().data()), file().size()); };
  for (Text* file : {portable_cl, common_cl, step_cl, activation_h, operands_h, softmax_h}) add(file);
  for (Text* file : parts.files) add(file);
  return replace_all(text, "::", "_");  // C has no scoped names. See ops/portable.h
}

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(text));
}

constexpr std::uint64_t kMostCacheBytes = 256 << 20;

/// Removes the oldest programs beyond the limit, since every update of a driver or of the kernels leaves some behind.
void trim_cache(const std::filesystem::path& folder) {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::directory_entry>> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".bin") files.emplace_back(entry.last_write_time(), entry);
  }
  std::ranges::sort(files, std::greater());
  std::uint64_t bytes = 0;
  for (const auto& [time, entry] : files) {
    bytes += entry.file_size();
    if (bytes > kMostCacheBytes) std::filesystem::remove(entry);
  }
}

/// A file with a digest and a binary. Drivers crash on damaged binaries, so they get none that the digest does not
/// vouch for. A cache that cannot be read or written only costs time.
class CacheEntry {
 public:
  CacheEntry(const char* name, const std::string& key) : key_(digest(key)) {
    if (const auto folder = os::cache_folder()) path_ = *folder / "opencl" / fmt::format("{}-{}.bin", name, key_);
  }

  /// Empty if there is none.
  std::string read() const {
    try {
      const std::string file = path_ ? InputFile::open(*path_).read_all(kMostCacheBytes) : "";
      std::string binary = file.substr(std::min(file.size(), key_.size()));
      return file.starts_with(digest(key_ + binary)) ? std::move(binary) : "";
    } catch (const InputError&) {
      return "";
    }
  }

  /// `binary` is asked for only if there is a place for it, since some drivers compile all over again to give it.
  void write(FunctionRef<std::string()> binary) const {
    if (!path_) return;
    try {
      make_folder(path_->parent_path());
      if (os::write_refusal(path_->parent_path())) return;
      const std::string bytes = binary();
      write_file(*path_, digest(key_ + bytes) + bytes);
      trim_cache(path_->parent_path());
    } catch (const OutputError&) {                        // NOLINT(bugprone-empty-catch)
    } catch (const std::filesystem::filesystem_error&) {  // NOLINT(bugprone-empty-catch): another process trims too
    }
  }

 private:
  std::string key_;
  std::optional<std::filesystem::path> path_;
};

class Builder {
 public:
  Builder(const Traits& device, cl_context context, const char* name, std::string options)
      : device_(device),
        context_(context),
        action_(fmt::format("build the program \"{}\"", name)),
        options_(std::move(options)) {}

  /// Null if the driver does not take it.
  Owned<cl_program> from_binary(const std::string& binary) const try {
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    return build(create(device_.id, action_, cl().clCreateProgramWithBinary, context_, 1U, &device_.device, &size,
                        &bytes, nullptr));
  } catch (const Error&) {
    return nullptr;
  }

  Owned<cl_program> from_source(const std::string& source) const {
    const char* text = source.c_str();
    return build(create(device_.id, action_, cl().clCreateProgramWithSource, context_, 1U, &text, nullptr));
  }

  std::string binary_of(const Owned<cl_program>& program) const {
    const auto ask = [&](cl_program_info name, auto& answer) {
      check(device_.id, action_, [&] {
        return cl().clGetProgramInfo(program.get(), name, sizeof answer, static_cast<void*>(&answer), nullptr);
      });
    };
    std::size_t size = 0;
    ask(CL_PROGRAM_BINARY_SIZES, size);
    std::string binary(size, '\0');
    char* place = binary.data();
    ask(CL_PROGRAM_BINARIES, place);
    return binary;
  }

 private:
  Owned<cl_program> build(Owned<cl_program> program) const {
    cl_int code = CL_SUCCESS;
    check(device_.id, action_, [&] {
      code = cl().clBuildProgram(program.get(), 1, &device_.device, options_.c_str(), nullptr, nullptr);
      return code == CL_BUILD_PROGRAM_FAILURE ? CL_SUCCESS : code;
    });
    if (code == CL_SUCCESS) return program;

    constexpr std::size_t kMostCharacters = 2000;
    const std::string log = ask_for_text(device_.id, action_, [&](auto... places) {
      return cl().clGetProgramBuildInfo(program.get(), device_.device, CL_PROGRAM_BUILD_LOG, places...);
    });
    fail_call(device_.id, fmt::format("{} [{}]", action_, log.substr(0, kMostCharacters)), code);
  }

  const Traits& device_;
  cl_context context_;
  std::string action_;
  std::string options_;
};

}  // namespace

Owned<cl_program> build_program(const Traits& device, cl_context context, Source source,
                                const std::string& definitions) {
  const ProgramFiles parts = files_of(source);
  const std::string text = source_text(parts);
  // Overlaps decide by their last bit, and a white pixel must be exactly 1. Elsewhere, exact division is only slower.
  const bool exact = source == Source::sampling || source == Source::detection || source == Source::combined_nms;
  // Without -w, some drivers print to the terminal.
  const std::string options =
      fmt::format("-cl-std=CL1.2 -w {}{}", definitions,
                  exact && device.divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");

  const Builder builder(device, context, parts.name, options);
  const CacheEntry cached(parts.name, device.description + device.versions + options + text);
  const std::string binary = cached.read();
  Owned<cl_program> program = binary.empty() ? nullptr : builder.from_binary(binary);
  if (program) return program;
  program = builder.from_source(text);
  cached.write([&] { return builder.binary_of(program); });
  return program;
}

}  // namespace nightglass::opencl
