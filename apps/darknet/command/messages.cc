#include "command/messages.h"

#include <fmt/core.h>

#include <array>

namespace nightglass::compat {

void report(std::string_view heading, std::string message) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kFlags{{
      {" --clear", " -clear"},
      {" --resume", " nightglass train --resume"},
      {" with --out", " with the .data file's backup entry"},
      {" --tls-ca (tls_ca)", " -tls_ca"},
      {" --no-verify-tls (verify_tls)", " -no_verify_tls"},
  }};
  for (const auto& [flag, ours] : kFlags) {
    if (const std::size_t at = message.find(flag); at != std::string::npos) message.replace(at, flag.size(), ours);
  }
  cli::note(fmt::format("{}{}", heading, message));
}

void warn(std::string message) {
  report("warning: ", std::move(message));
}

void report(std::span<const Problem> problems) {
  for (const Problem& problem : problems) report("", problem.text());
}

void print_layers(const ModelInfo& model) {
  std::string table = "   layer          settings                            output\n";
  for (int number = 0; const auto& [section, details, shape, bflops] : model.layers) {
    table += fmt::format("{:4} {:<14} {:<28} {:4} x{:4} x{:4}{}\n", number++, section, details, shape.width,
                         shape.height, shape.channels, bflops > 0 ? fmt::format(" {:5.3f} BF", bflops) : "");
  }
  cli::note(fmt::format("{}Total BFLOPS {:5.3f} ", table, model.bflops));
}

std::string head_lines(const ModelInfo& model) {
  std::string lines;
  for (std::size_t number = 0; number < model.layers.size(); ++number) {
    for (const auto& [section, type] : {std::pair("region", 27), {"yolo", 28}, {"Gaussian_yolo", 29}}) {
      if (model.layers[number].section == section) {
        lines += fmt::format(" Detection layer: {} - type = {} \n", number, type);
      }
    }
  }
  return lines;
}

}  // namespace nightglass::compat
