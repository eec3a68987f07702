// The subcommands that go through images and videos: detect and classify.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/output.h"
#include "console.h"
#include "drawn_names.h"
#include "examination.h"
#include "pipeline.h"
#include "platform.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

Report examine_image(const Source& source, const Examination& examination) {
  try {
    const Image image = source.read(examination.inputs.options);
    std::vector<Detection> found;
    if (examination.detect) found = examination.model.detect(image, *examination.detect);
    if (!source.drawn.empty()) draw(image, found).write(source.drawn);
    return examination.report({source.name(), {image.width(), image.height()}, {}, source.drawn}, image, found);
  } catch (const ArgumentError&) {
    throw;  // it would be the same for every image
  } catch (const Error& error) {
    return FailureReport{source.name(), error.what()};
  }
}

/// Prints a report for each image, and returns how many failed.
std::size_t examine_images(std::span<const Source> images, const Examination& examination,
                           const std::function<bool()>& should_stop) {
  const auto work = [&](std::size_t index) { return examine_image(images[index], examination); };
  std::size_t failed = 0;
  ProgressBar progress(images.size());
  process_in_order(images.size(), worker_count(examination.model.info()), work, [&](const Report& report) {
    progress.hide();
    if (const auto* failure = std::get_if<FailureReport>(&report)) {
      ++failed;
      print_failure(*failure, examination.format);
    } else {
      print_report(report, examination.format);
    }
    if (should_stop()) throw Error("stopped before the last image");
    progress.step();
  });
  progress.hide();
  if (images.size() > 1) {
    note(fmt::format("{} in {:.2f} s{}", count_of(images.size(), "image"), progress.seconds(),
                     failed > 0 ? fmt::format(", of which {} failed", failed) : ""));
  }
  if (const std::filesystem::path& drawn = images.front().drawn; !drawn.empty() && images.size() > failed) {
    note(images.size() == 1 ? "The drawn picture is " + drawn.string()
                            : "The drawn pictures are in " + drawn.parent_path().string());
  }
  return failed;
}

/// One after the other, so that results come in the order of the inputs.
bool examine_files(std::span<const Source> files, const Examination& examination,
                   const std::function<bool()>& should_stop) {
  bool went_well = true;
  while (!files.empty() && !should_stop()) {
    const std::span images(files.begin(), std::ranges::find_if_not(files, &Source::is_image));
    went_well &= images.empty() ? examine_video(files.front(), examination, should_stop)
                                : examine_images(images, examination, should_stop) == 0;
    files = files.subspan(std::max<std::size_t>(images.size(), 1));
  }
  return went_well && files.empty();
}

/// Each camera and stream has a thread of its own, beside the files.
Status examine_all(std::vector<Source> sources, const Examination& examination) {
  std::optional<StopRequest> stop_request;  // so that Ctrl-C leaves a video that plays
  if (!std::ranges::all_of(sources, &Source::is_image)) stop_request.emplace();
  std::atomic<bool> has_thrown = false;
  const std::function<bool()> should_stop = [&] { return has_thrown || (stop_request && StopRequest::has_come()); };
  const auto stopping_all = [&](const std::function<bool()>& work) {
    try {
      return work();
    } catch (...) {
      has_thrown = true;
      throw;
    }
  };

  std::vector<std::future<bool>> streams;
  bool went_well = stopping_all([&] {
    for (const Source& source : sources) {
      if (!source.is_stream()) continue;
      const auto watch = [&, source] { return examine_video(source, examination, should_stop); };
      streams.push_back(std::async(std::launch::async, stopping_all, watch));
    }
    std::erase_if(sources, std::mem_fn(&Source::is_stream));
    return examine_files(sources, examination, should_stop);
  });
  for (std::future<bool>& stream : streams) went_well &= stream.get();
  return went_well ? Status::success : Status::failure;
}

}  // namespace

std::size_t worker_count(const ModelInfo& model) {
  const int calls_at_once = std::max(1, model.max_contexts * model.max_batch);
  if (model.device == "cpu" || model.device == "reference") return std::clamp(model.threads, 1, calls_at_once) + 1;
  // Workers that wait for a GPU need no core, but each holds an image.
  constexpr int kMostWorkers = 48;
  const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min({cores + calls_at_once, 3 * cores, kMostWorkers});
}

Status execute(const DetectRequest& request, Format format) {
  std::vector<Source> sources = list_sources(request.inputs, request.model);
  const Model model = load_model(request.model);
  if (!request.draw.empty()) {
    make_folder(request.draw);
    name_drawn_files(sources, request.draw);
  }
  const auto report = [](const Subject& subject, const Image& /*image*/, const std::vector<Detection>& found) {
    return DetectReport{subject, without_hidden(found)};
  };
  return examine_all(std::move(sources), {model, request.inputs, format, request.options, report});
}

Status execute(const ClassifyRequest& request, Format format) {
  std::vector<Source> sources = list_sources(request.inputs, request.model);
  const Model model = load_model(request.model);
  const auto report = [&](const Subject& subject, const Image& image, const std::vector<Detection>& /*found*/) {
    return ClassifyReport{subject, without_hidden(model.classify(image, request.options))};
  };
  return examine_all(std::move(sources), {model, request.inputs, format, std::nullopt, report});
}

}  // namespace nightglass::cli
