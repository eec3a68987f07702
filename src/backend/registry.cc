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

/// In the order that "auto" prefers them, with or without a problem.
std::vector<ListedDevice> candidates(const Backend& backend, bool is_named) {
  const int preferred = backend.preferred_devices();
  if (preferred == 0 && !is_named) return {};
  std::vector<ListedDevice> found;
  for (int index = 0; DeviceInfo & info : backend.devices()) {
    if (index < preferred || preferred == 0) found.push_back({&backend, index++, std::move(info)});
  }
  return found;
}

/// Those of the first back end that has any. `wanted` is "auto" or a back end's name.
std::vector<ListedDevice> usable_devices(const std::string& wanted) {
  for (const Backend& backend : kBackends) {
    if (wanted != "auto" && wanted != backend.name) continue;
    std::vector<ListedDevice> usable = candidates(backend, wanted != "auto");
    std::erase_if(usable, [](const ListedDevice& device) { return !device.info.problem.empty(); });
    if (!usable.empty()) return usable;
  }
  return {};
}

ListedDevice find_device(const std::string& name) {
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

std::shared_ptr<const Device> open_listed(const ListedDevice& device, DeviceOptions options) {
  const DeviceInfo& info = device.info;
  if (options.precision && std::ranges::count(info.precisions, precision_name(*options.precision)) == 0) {
    fail<DeviceError>("{} has no precision {}; it has {}", info.id, precision_name(*options.precision),
                      join(info.precisions, ", "));
  }
  options.index = device.index;
  return device.backend->open(options);
}

std::shared_ptr<const Device> open_best(const DeviceOptions& options, std::vector<std::string>& warnings) {
  for (const Backend& backend : kBackends) {
    for (const ListedDevice& device : candidates(backend, false)) {
      const DeviceInfo& info = device.info;
      if (!info.problem.empty()) {
        // An entry without a description stands for a back end that has no device at all.
        if (!info.description.empty()) warnings.push_back(fmt::format("{} is not used: {}", info.id, info.problem));
        continue;
      }
      if (options.precision == Precision::int8 && std::ranges::count(info.precisions, "int8") == 0) continue;
      try {
        return open_listed(device, options);
      } catch (const UnusableDevice& error) {
        warnings.push_back(fmt::format("{} is not used. {}", info.id, error.what()));
      }
    }
  }
  fail<DeviceError>("no device can be used");  // the reference back end always can
}

}  // namespace

std::shared_ptr<const Device> open_device(const std::string& name, const std::string& precision, int threads, Use use,
                                          std::vector<std::string>* warnings) {
  DeviceOptions options{.threads = threads, .use = use};
  if (const std::string wanted = lower_case(precision); wanted != "auto") {
    const auto* found = std::ranges::find(kPrecisionNames, wanted);
    if (found == kPrecisionNames.end())
      fail<ArgumentError>("there is no precision \"{}\"; expected auto, fp32, fp16, bf16 or int8", precision);
    options.precision = static_cast<Precision>(found - kPrecisionNames.begin());
  }
  if (options.precision == Precision::int8 && use == Use::training) {
    fail<DeviceError>("int8 is only for running a model. Train with precision fp32 or auto");
  }
  if (lower_case(name) != "auto") return open_listed(find_device(lower_case(name)), options);
  std::vector<std::string> unheard;
  return open_best(options, warnings != nullptr ? *warnings : unheard);
}

std::string device_in_turn(const std::string& name, int place) {
  const std::vector<ListedDevice> usable = usable_devices(lower_case(name));
  if (usable.empty()) return name;
  const ListedDevice& device = usable[place % usable.size()];
  try {
    if (lower_case(name) == "auto") device.backend->open({.index = device.index});
  } catch (const UnusableDevice&) {
    return name;  // `open_device` then goes on, and says why
  }
  return device.info.id;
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
