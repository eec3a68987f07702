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

std::shared_ptr<const Device> open_listed(const Backend& backend, const DeviceInfo& listed, DeviceOptions options,
                                          const std::string& precision) {
  if (!listed.problem.empty()) fail<DeviceError>("{} cannot be used: {}", listed.id, listed.problem);
  if (precision != "auto") {
    if (std::ranges::count(listed.precisions, precision) == 0) {
      fail<DeviceError>("{} has no precision {}; it has {}", listed.id, precision, join(listed.precisions, ", "));
    }
    options.precision = static_cast<Precision>(std::ranges::find(kPrecisionNames, precision) - kPrecisionNames.begin());
  }
  if (options.precision == Precision::int8 && options.use == Use::training) {
    fail<DeviceError>("int8 is only for running a model. Train with precision fp32 or auto");
  }
  return backend.open(options);
}

std::shared_ptr<const Device> open_best(const std::string& precision, DeviceOptions options) {
  for (const Backend& backend : kBackends) {
    const std::size_t preferred = backend.preferred_devices();
    if (preferred == 0) continue;
    std::vector<DeviceInfo> listed = backend.devices();
    listed.resize(std::min(listed.size(), preferred));
    const auto usable = std::ranges::find_if(listed, [&](const DeviceInfo& info) {
      return info.problem.empty() && (precision != "int8" || std::ranges::count(info.precisions, precision) > 0);
    });
    if (usable == listed.end()) continue;
    options.index = static_cast<int>(usable - listed.begin());
    return open_listed(backend, *usable, options, precision);
  }
  fail<DeviceError>("no device can be used");
}

std::shared_ptr<const Device> open_named(const std::string& name, const std::string& precision, DeviceOptions options) {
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
  options.index = static_cast<int>(*number);
  return open_listed(*backend, info, options, precision);
}

}  // namespace

std::shared_ptr<const Device> open_device(const std::string& name, const std::string& precision, int threads, Use use) {
  const std::string wanted = lower_case(precision);
  if (wanted != "auto" && std::ranges::count(kPrecisionNames, wanted) == 0) {
    fail<ArgumentError>("there is no precision \"{}\"; expected auto, fp32, fp16, bf16 or int8", precision);
  }
  const std::string device = lower_case(name);
  const DeviceOptions options{.threads = threads, .use = use};
  return device == "auto" ? open_best(wanted, options) : open_named(device, wanted, options);
}

std::string device_in_turn(const std::string& name, int place) {
  const std::string wanted = lower_case(name);
  for (const Backend& backend : kBackends) {
    if (wanted != "auto" && wanted != backend.name) continue;
    const std::size_t preferred = backend.preferred_devices();
    if (preferred == 0 && wanted == "auto") continue;
    std::vector<DeviceInfo> listed = backend.devices();
    if (preferred > 0) listed.resize(std::min(listed.size(), preferred));
    std::erase_if(listed, [](const DeviceInfo& info) { return !info.problem.empty(); });
    if (!listed.empty()) return listed[place % listed.size()].id;
  }
  return name;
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
