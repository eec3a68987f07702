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

std::vector<Input> find_inputs(const Inputs& given, const ModelChoice& model, const std::filesystem::path& draw = {}) {
  if (given.paths.empty()) {
    if (model.path == "demo") return {{"demo.jpg"}};
    throw ArgumentError("expected an image, a video, a folder or a list file after the model");
  }
  InputList list = list_inputs(given.paths, draw);
  if (list.drawn_left_out > 0)
    note(fmt::format("Leaving out {} that --draw wrote", count_of(list.drawn_left_out, "file")));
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
  if (run.draw_folder) {
    stages.emplace_back([&run, first](const Image& image, PipelineItem& item) {
      item.extra = run.draw_folder->write(first + item.index, draw(image, item.detections));
    });
  }
  return {count, source, stages, {run.model.worker_count(), run.options.options}};
}

/// Prints a report for each image, and returns whether all went well.
bool run_images(DetectRun& run, std::size_t first, std::size_t count) {
  std::size_t failed = 0;
  std::filesystem::path drawn;
  ProgressBar progress(count);
  Pipeline pipeline = image_pipeline(run, first, count);
  while (const std::optional<PipelineItem> item = pipeline.next()) {
    const std::size_t index = first + item->index;
    progress.hide();
    if (item->error) {
      attempt(run, index, [&] { std::rethrow_exception(item->error); });
      ++failed;
    } else {
      if (run.draw_folder) drawn = std::any_cast<std::filesystem::path>(item->extra);
      print_report(run.report({run.inputs[index].name(), item->size, {}, drawn}, *item), run.format);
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
Status run_all(DetectRun& run, const std::filesystem::path& draw = {}) {
  const auto streams = std::ranges::stable_partition(run.inputs, std::not_fn(&Input::is_stream));
  const std::size_t files = run.inputs.size() - streams.size();
  if (!draw.empty()) run.draw_folder.emplace(draw, run.inputs);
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
  return went_well ? Status::success : Status::failure;
}

}  // namespace

Status execute(const DetectRequest& request, Format format) {
  DetectRun run{request.inputs, format, find_inputs(request.inputs, request.model, request.draw),
                load_model(request.model)};
  run.stages = {detect_stage(run.model, request.options), hide_stage()};
  return run_all(run, request.draw);
}

Status execute(const ClassifyRequest& request, Format format) {
  DetectRun run{request.inputs, format, find_inputs(request.inputs, request.model), load_model(request.model)};
  run.stages = {classify_stage(run.model, request.options), hide_stage()};
  return run_all(run);
}

}  // namespace nightglass::cli
