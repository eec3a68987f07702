// The subcommands that go through images and videos: detect and classify.

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "console.h"
#include "detect_run.h"
#include "subcommands.h"

namespace nightglass::embedded {
std::span<const std::byte> command_demo_picture();
}

namespace nightglass::cli {
namespace {

/// Options for video would do nothing for images, and the user would wait for results that never come.
void require_video_if_meant(const std::vector<Input>& inputs, const VideoOptions& video) {
  const bool tracks = video.track || !video.lines.empty() || !video.zones.empty();
  const auto is_image = [](const Input& input) {
    std::error_code ignored;
    return input.is_image() && !input.failure && std::filesystem::exists(input.path, ignored);
  };
  if ((!tracks && video.every == 1) || !std::ranges::all_of(inputs, is_image)) return;
  throw ArgumentError(
      fmt::format("{} for videos, and the inputs are images. Give numbered frames as in frames/%04d.jpg",
                  tracks ? "--track, --line and --zone are" : "--every is"));
}

/// Cameras and streams come last.
std::vector<Input> find_inputs(const Inputs& given, const ModelChoice& model, const std::filesystem::path& draw = {}) {
  if (given.paths.empty()) {
    if (model.path == "demo") {
      require_video_if_meant({}, given.video);
      return {{"demo.jpg"}};
    }
    throw ArgumentError("expected an image, a video, a folder or a list file after the model");
  }
  InputList list = list_inputs(given.paths, draw);
  if (list.drawn_left_out > 0)
    note(fmt::format("Leaving out {} that nightglass wrote", count_of(list.drawn_left_out, "file")));
  require_video_if_meant(list.inputs, given.video);
  std::ranges::stable_partition(list.inputs, std::not_fn(&Input::is_stream));
  return std::move(list.inputs);
}

/// Reports a failure of `work` as one of this input alone, and returns whether there was none.
bool attempt(const DetectRun& run, std::size_t index, const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const ArgumentError&) {
    throw;  // it would be the same for every input
  } catch (const Error& error) {
    print_failure({run.inputs[index].name(), error.what()}, run.format);
    return false;
  }
}

Pipeline image_pipeline(DetectRun& run, std::size_t first, std::size_t count) {
  const auto source = [&run, first](std::size_t index) -> ImageInput {
    const Input& input = run.inputs[first + index];
    if (input.failure) std::rethrow_exception(input.failure);
    if (run.options.paths.empty()) return ImageBytes{embedded::command_demo_picture()};
    return input.path;
  };
  std::vector<Stage> stages = run.stages;
  stages.emplace_back([&run, first](const Image& image, PipelineItem& item) {
    const std::size_t index = first + item.index;
    DetectReport report{{run.inputs[index].name(), item.size}, std::move(item.detections)};
    if (run.draw_folder) report.drawn = run.draw_folder->write(index, draw(image, report.detections));
    if (run.crop_folder) report.crops = run.crop_folder->write(index, image, report.detections);
    item.extra = std::move(report);
  });
  return {count, source, stages, {run.model.worker_count(), run.options.options}};
}

/// Prints a report for each image, and returns whether all went well.
bool run_images(DetectRun& run, std::size_t first, std::size_t count) {
  std::size_t failed = 0;
  std::filesystem::path drawn;
  ProgressBar progress(count);
  Pipeline pipeline = image_pipeline(run, first, count);
  while (std::optional<PipelineItem> item = pipeline.next()) {
    const std::size_t index = first + item->index;
    progress.hide();
    auto* report = std::any_cast<DetectReport>(&item->extra);
    // Labels are written here, in order, so that no name or number depends on which worker is first.
    const auto save = [&] {
      if (item->error) std::rethrow_exception(item->error);
      if (run.label_folder)
        report->labels = DetectRun::reported(run.label_folder->write(index, item->size, report->detections));
    };
    if (attempt(run, index, save)) {
      drawn = report->drawn;
      print_report(run.model.info().detector ? Report(*report) : ClassifyReport{*report, item->classes}, run.format);
    } else {
      ++failed;
    }
    if (run.should_stop()) throw Error("stopped before the last image");
    progress.step();
  }
  progress.hide();
  if (count > 1) {
    note(fmt::format("{} in {:.2f} s{}", count_of(count, "image"), progress.seconds(),
                     failed > 0 ? fmt::format(", of which {} failed", failed) : ""));
  }
  if (!drawn.empty()) {
    note(count == 1 ? "The drawn picture is " + drawn.string()
                    : "The drawn pictures are in " + drawn.parent_path().string());
  }
  return failed == 0;
}

/// The first `count` inputs, one after the other, so that results come in their order.
bool run_files(DetectRun& run, std::size_t count) {
  bool went_well = true;
  std::size_t index = 0;
  while (index < count && !run.should_stop()) {
    std::size_t images = 0;
    while (index + images < count && run.inputs[index + images].is_image()) ++images;
    went_well &= images > 0 ? run_images(run, index, images) : attempt(run, index, [&] { run_video(run, index); });
    index += std::max<std::size_t>(images, 1);
  }
  return went_well && index == count;
}

/// Each camera and stream has a thread of its own, beside the files.
Status run_all(DetectRun& run) {
  const std::size_t files = std::ranges::count_if(run.inputs, std::not_fn(&Input::is_stream));
  if (!std::ranges::all_of(run.inputs, &Input::is_image)) run.stop_request.emplace();
  const auto stopping_all = [&](const std::function<bool()>& work) {
    try {
      return work();
    } catch (...) {
      run.has_thrown = true;
      throw;
    }
  };

  std::vector<std::future<bool>> threads;
  bool went_well = stopping_all([&] {
    for (std::size_t index = files; index < run.inputs.size(); ++index) {
      const auto watch = [&run, index] { return attempt(run, index, [&] { run_video(run, index); }); };
      threads.push_back(std::async(std::launch::async, stopping_all, watch));
    }
    return run_files(run, files);
  });
  for (std::future<bool>& thread : threads) went_well &= thread.get();
  if (run.label_folder) run.label_folder->finish();
  return went_well ? Status::success : Status::failure;
}

}  // namespace

Status execute(const DetectRequest& request, Format format) {
  if (request.label_format && request.labels.empty()) throw ArgumentError("--label-format needs --labels DIR");
  DetectRun run{request.inputs, format, find_inputs(request.inputs, request.model, request.draw),
                load_model(request.model)};
  run.stages = {detect_stage(run.model, request.options), hide_stage()};
  run.detect = request.options;
  if (!request.labels.empty()) {
    run.label_folder.emplace(request.labels, request.label_format.value_or(LabelFormat::yolo), run.inputs,
                             run.model.info().names);
  }
  if (!request.draw.empty()) run.draw_folder.emplace(request.draw, run.inputs);
  if (!request.crops.empty()) run.crop_folder.emplace(request.crops, run.inputs);
  return run_all(run);
}

Status execute(const ClassifyRequest& request, Format format) {
  DetectRun run{request.inputs, format, find_inputs(request.inputs, request.model), load_model(request.model)};
  run.stages = {classify_stage(run.model, request.options), hide_stage()};
  return run_all(run);
}

}  // namespace nightglass::cli
