#include "command/image_loop.h"

#include <iostream>

#include "base/errors.h"
#include "command/messages.h"
#include "nightglass/darknet.h"
#include "nightglass/pipeline.h"
#include "nightglass/video.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

void report_unreadable(const fs::path& path, const Error& error) {
  const std::string name = hide_passwords(path.string());
  cli::note(fmt::format("Cannot load image \"{}\"\nerror: {}", name, error.what()));
  if (input_kind(path.string()) != InputKind::other) cli::note("For a video or a camera, use darknet detector demo");
  try {
    append_to_log("bad.list", name + "\n");
  } catch (const Error& failure) {
    warn(failure.what());
  }
}

/// Prints `prompts[i]`, if there is one, after the result of image i.
void run_pipeline(std::span<const fs::path> images, std::span<const std::string> prompts, const Model& model,
                  const ImageTask& task, ImageCounts& counts) {
  const Stage stage = [&, first = counts.done + counts.failed](const Image& image, PipelineItem& item) {
    item.extra = task(images[item.index], image, first + item.index);
  };
  Pipeline pipeline(images.size(), [&](std::size_t index) { return images[index]; }, {stage}, {model.worker_count()});
  while (const std::optional<PipelineItem> item = pipeline.next()) {
    try {
      if (item->error) std::rethrow_exception(item->error);
    } catch (const InputError& error) {
      report_unreadable(images[item->index], error);
    }
    ++(item->error ? counts.failed : counts.done);
    if (!item->error) std::any_cast<const Delivery&>(item->extra)();
    if (!prompts.empty()) cli::print(prompts[item->index]);
  }
}

}  // namespace

ImageCounts for_each_image(std::span<const fs::path> images, const Model& model, const ImageTask& task) {
  ImageCounts counts;
  run_pipeline(images, {}, model, task, counts);
  return counts;
}

ImageCounts for_each_entered_image(const Options& options, const Model& model, const ImageTask& task,
                                   const std::function<void(const fs::path&)>& announce) {
  if (!options.input.empty()) {
    if (announce) announce(options.input);
    return for_each_image(std::vector<fs::path>{options.input}, model, task);
  }

  // A wrapper waits for each result before it writes the next line. Only a file can be read ahead.
  const bool reads_ahead = os::file_id("/dev/stdin").has_value();
  options.inputs->add("/dev/stdin");
  ImageCounts counts;
  std::vector<fs::path> images;
  std::vector<std::string> prompts;
  for (std::string line;;) {
    constexpr std::string_view kPrompt = "Enter Image Path: ";
    if (prompts.empty()) {
      cli::print(kPrompt);
    } else {
      prompts.back() += kPrompt;
    }
    if (!std::getline(std::cin, line)) break;
    // A line cannot be cut from UTF-16 by its bytes, so all of such a list is taken at once.
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
      line.append(std::cin.eof() ? "" : "\n").append(std::istreambuf_iterator<char>(std::cin), {});
    }
    for (const fs::path& path : parse_listed_images(line)) {
      if (announce) announce(path);
      images.push_back(path);
      prompts.emplace_back();
    }
    if (!reads_ahead) run_pipeline(std::exchange(images, {}), std::exchange(prompts, {}), model, task, counts);
  }
  run_pipeline(images, prompts, model, task, counts);
  return counts;
}

}  // namespace nightglass::compat
