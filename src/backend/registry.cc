#include "backend/registry.h"

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>

#include "base/errors.h"
#include "base/strings.h"

namespace nightglass {
namespace {

struct Backend {
  std::string_view name;
  std::vector<DeviceInfo> (*devices)();
  std::shared_ptr<const Device> (*open)(const DeviceOptions&);
  /// How many of its first devices "auto" may take.
  int (*preferred_devices)() = [] { return INT_MAX; };
};

// In the order that "auto" prefers them.
constexpr std::array kBackends{
    Backend{"cuda", cuda::devices, cuda::open},
    Backend{"opencl", opencl::devices, opencl::open, opencl::preferred_devices},
    Backend{"cpu", cpu::devices, cpu::open},
    Backend{"reference", reference::devices, reference::open},
};

constexpr std::array<std::string_view, 4> kPrecisionNames{"fp32", "fp16", "bf16", "int8"};

struct ListedDevice {
  const Backend* backend;
  int index;
  DeviceInfo info;
};

/// Those of the first back end that has any. `wanted` is "auto" or a back end's name.
std::vector<ListedDevice> usable_devices(const std::string& wanted, bool needs_int8 = false) {
  std::vector<ListedDevice> usable;
  for (const Backend& backend : kBackends) {
    if (wanted != "auto" && wanted != backend.name) continue;
    const int preferred = backend.preferred_devices();
    if (preferred == 0 && wanted == "auto") continue;
    const std::vector<DeviceInfo> listed = backend.devices();
    for (int index = 0; index < std::ssize(listed) && (index < preferred || preferred == 0); ++index) {
      const DeviceInfo& info = listed[index];
      if (info.problem.empty() && (!needs_int8 || std::ranges::count(info.precisions, "int8") > 0))
        usable.push_back({&backend, index, info});
    }
    if (!usable.empty()) break;
  }
  return usable;
}

ListedDevice find_device(const std::string& name, bool needs_int8) {
  if (name == "auto") return usable_devices(name, needs_int8).at(0);  // the reference back end is always usable
  const std::size_t colon = std::min(name.find(':'), name.size());
  const auto* backend = std::ranges::find(kBackends, std::string_view(name).substr(0, colon), &Backend::name);
  const std::optional<unsigned> number = colon == name.size() ? 0 : parse_number<unsigned>(name.substr(colon + 1));
  if (backend == kBackends.end() || !number) {
    fail<ArgumentError>("there is no device \"{}\"; expected auto, cpu, cuda, cuda:N, opencl, opencl:N or reference",
                        name);
  }
  const std::vector<DeviceInfo> listed = backend->devices();
  if (*number >= listed.size() && listed.back().problem.empty()) {
    fail<DeviceError>("there is no device {}; the last one is {}", name, listed.back().id);
  }
  const DeviceInfo& info = listed[std::min<std::size_t>(*number, listed.size() - 1)];
  if (!info.problem.empty()) fail<DeviceError>("{} cannot be used: {}", info.id, info.problem);
  return {backend, static_cast<int>(*number), info};
}

}  // namespace

std::shared_ptr<const Device> open_device(const std::string& name, const std::string& precision, int threads, Use use) {
  const std::string wanted = lower_case(precision);
  if (wanted != "auto" && std::ranges::count(kPrecisionNames, wanted) == 0) {
    fail<ArgumentError>("there is no precision \"{}\"; expected auto, fp32, fp16, bf16 or int8", precision);
  }
  const auto [backend, index, info] = find_device(lower_case(name), wanted == "int8");
  DeviceOptions options{.index = index, .threads = threads, .use = use};
  if (wanted != "auto") {
    if (std::ranges::count(info.precisions, wanted) == 0) {
      fail<DeviceError>("{} has no precision {}; it has {}", info.id, wanted, join(info.precisions, ", "));
    }
    options.precision = static_cast<Precision>(std::ranges::find(kPrecisionNames, wanted) - kPrecisionNames.begin());
  }
  if (options.precision == Precision::int8 && use == Use::training) {
    fail<DeviceError>("int8 is only for running a model. Train with precision fp32 or auto");
  }
  return backend->open(options);
}

std::string device_in_turn(const std::string& name, int place) {
  const std::vector<ListedDevice> usable = usable_devices(lower_case(name));
  return usable.empty() ? name : usable[place % usable.size()].info.id;
}

std::string precision_name(Precision precision) {
  return std::string(kPrecisionNames[static_cast<std::size_t>(precision)]);
}

std::vector<DeviceInfo> devices() {
  return at_boundary([] {
    std::vector<DeviceInfo> all;
    std::vector<DeviceInfo> only_by_name;
    for (const Backend& backend : kBackends) {
      int index = 0;
      for (DeviceInfo& info : backend.devices()) {
        // Opening a device finds its free memory, and problems that listing it does not.
        try {
          if (info.problem.empty()) info = backend.open({.index = index})->info();
        } catch (const Error& error) {
          info.problem = error.what();
        }
        (index++ < backend.preferred_devices() ? all : only_by_name).push_back(std::move(info));
      }
    }
    all.insert(all.end(), only_by_name.begin(), only_by_name.end());
    return all;
  });
}

}  // namespace nightglass
