#include "command/version.h"

#include "command/commands.h"
#include "device.h"

namespace nightglass::compat {

std::string fork_version() {
  return "v5.1-104-nightglass-" + version();
}

bool print_version(const Options& options) {
  cli::print(fmt::format("Darknet V5 {}\nThis is nightglass {}, in the place of Darknet. See also nightglass doctor\n",
                         fork_version(), version()));
  try {
    const ModelInfo info =
        on_chosen_device(options.gpus, [](const std::string& device, const std::string& /*precision*/) {
          return Model::inspect("demo", {.device = device});
        });
    cli::print(fmt::format("It runs on {}: {}\n", info.device, cli::printable(info.device_description)));
  } catch (const Error& error) {
    warn(error.what());
  }
  return true;
}

}  // namespace nightglass::compat
