#include <fmt/core.h>

#include "console.h"
#include "subcommands.h"

namespace nightglass::embedded {
std::span<const std::byte> command_demo_picture();
}

namespace nightglass::cli {

Status execute(const QuantizeRequest& request, Format format) {
  std::vector<ImageInput> images;
  images.reserve(request.inputs.size());
  for (const std::string& input : request.inputs) images.emplace_back(std::filesystem::path(input));
  if (images.empty()) {
    if (request.model.path != "demo") throw ArgumentError("expected pictures, a folder or a list file after the model");
    images.emplace_back(ImageBytes{embedded::command_demo_picture()});
  }
  const CalibrationFile file = [&] {  // the bars go with the options, so that what follows finds the line clear
    const LoadOptions& files = request.model.options;
    QuantizeOptions options = request.options;
    options.weights = locate_watched(files.weights, Needs::weights);
    options.names = files.names;
    options.progress = [bars = progress_bars()](const std::string& pass, std::size_t done, std::size_t total) {
      if (done == 0) note(pass);
      bars(done, total);
    };
    const Needs needs = files.weights.empty() ? Needs::model : Needs::cfg;
    return quantize(locate_watched(request.model.path, needs), images, request.output, options);
  }();
  for (const std::string& warning : file.warnings) note("warning: " + warning);
  constexpr std::size_t kEnoughPictures = 20;
  if (file.images < kEnoughPictures)
    note(fmt::format("Other pictures may lose more than these. {} or more give a surer calibration", kEnoughPictures));
  print_report(file, format);
  return Status::success;
}

}  // namespace nightglass::cli
