// The subcommands that go through images: detect and classify.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <thread>

#include "console.h"
#include "drawn_names.h"
#include "pipeline.h"
#include "subcommands.h"

namespace nightglass::embedded {
std::span<const std::byte> command_demo_picture();
}

namespace nightglass::cli {
namespace {

/// The images that the command line's inputs stand for. An input that cannot be listed keeps its place, as a failure.
class Sources {
 public:
  Sources(const Inputs& inputs, const ModelChoice& model) : options_(inputs.options), demo_(inputs.paths.empty()) {
    if (demo_ && model.path != "demo")
      throw ArgumentError("expected an image, a folder or a list file after the model");
    if (demo_) paths_.emplace_back("demo.png");
    for (const std::string& input : inputs.paths) {
      try {
        const std::vector<std::filesystem::path> listed = list_images(input);
        paths_.insert(paths_.end(), listed.begin(), listed.end());
      } catch (const InputError&) {
        failures_.emplace(paths_.size(), std::current_exception());
        paths_.emplace_back(input);
      }
    }
  }

  const std::vector<std::filesystem::path>& paths() const { return paths_; }
  std::string name(std::size_t index) const { return paths_[index].string(); }

  Image read(std::size_t index) const {
    if (demo_) return Image::decode(embedded::command_demo_picture());
    if (const auto failure = failures_.find(index); failure != failures_.end()) std::rethrow_exception(failure->second);
    return Image::read(paths_[index], options_);
  }

 private:
  ReadOptions options_;
  bool demo_;
  std::vector<std::filesystem::path> paths_;
  std::map<std::size_t, std::exception_ptr> failures_;
};

/// Each worker takes one image from its file to its report, so while some decode or draw, others are in the network.
std::size_t worker_count(const ModelInfo& model) {
  const int calls_at_once = std::max(1, model.max_contexts * model.max_batch);
  if (model.device == "cpu" || model.device == "reference") return std::clamp(model.threads, 1, calls_at_once) + 1;
  // Workers that wait for a GPU need no core, but each holds an image.
  constexpr int kMostWorkers = 48;
  const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min({cores + calls_at_once, 3 * cores, kMostWorkers});
}

using Examine = std::function<Report(std::size_t index, const Image& image)>;

/// Prints a report for each source, and returns how many failed.
std::size_t examine_all(const Sources& sources, const Model& model, Format format, const Examine& examine) {
  const auto work = [&](std::size_t index) -> Report {
    try {
      return examine(index, sources.read(index));
    } catch (const ArgumentError&) {
      throw;  // it would be the same for every image
    } catch (const Error& error) {
      return FailureReport{sources.name(index), error.what()};
    }
  };

  const std::size_t count = sources.paths().size();
  std::size_t failed = 0;
  ProgressBar progress(count);
  process_in_order(count, worker_count(model.info()), work, [&](const Report& report) {
    progress.hide();
    if (const auto* failure = std::get_if<FailureReport>(&report)) {
      ++failed;
      const bool named = failure->error.starts_with(failure->source);
      note(fmt::format("error: {}{}", named ? "" : failure->source + ": ", failure->error));
    }
    print_report(report, format);
    progress.step();
  });
  progress.hide();
  if (count > 1) {
    note(fmt::format("{} in {:.2f} s{}", count_of(count, "image"), progress.seconds(),
                     failed > 0 ? fmt::format(", of which {} failed", failed) : ""));
  }
  return failed;
}

/// Darknet's convention for classes that a model knows and its user does not want.
template <class Found>
std::vector<Found> without_hidden(std::vector<Found> found) {
  std::erase_if(found, [](const Found& one) { return one.name.starts_with("dont_show"); });
  return found;
}

}  // namespace

Status execute(const DetectRequest& request, Format format) {
  const Sources sources(request.inputs, request.model);
  const Model model = load_model(request.model);
  std::vector<std::filesystem::path> drawn;
  if (!request.draw.empty()) {
    make_folder(request.draw);
    drawn = name_drawn_pictures(sources.paths(), request.draw);
  }

  const std::size_t failed = examine_all(sources, model, format, [&](std::size_t index, const Image& image) {
    DetectReport report{.source = sources.name(index),
                        .size = {image.width(), image.height()},
                        .detections = without_hidden(model.detect(image, request.options))};
    if (!drawn.empty()) {
      report.drawn = drawn[index];
      draw(image, report.detections).write(report.drawn);
    }
    return report;
  });
  if (drawn.size() > failed) {
    note(drawn.size() == 1 ? "The drawn picture is " + drawn.front().string()
                           : "The drawn pictures are in " + request.draw.string());
  }
  return failed == 0 ? Status::success : Status::failure;
}

Status execute(const ClassifyRequest& request, Format format) {
  const Sources sources(request.inputs, request.model);
  const Model model = load_model(request.model);
  const std::size_t failed = examine_all(sources, model, format, [&](std::size_t index, const Image& image) {
    return ClassifyReport{.source = sources.name(index),
                          .size = {image.width(), image.height()},
                          .classes = without_hidden(model.classify(image, request.options))};
  });
  return failed == 0 ? Status::success : Status::failure;
}

}  // namespace nightglass::cli
