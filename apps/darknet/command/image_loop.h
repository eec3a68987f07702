#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "command/commands.h"
#include "nightglass/model.h"

// Runs a command's images through the pipeline. An unreadable one is reported and added to bad.list, as in Darknet.
namespace nightglass::compat {

/// The part of an image's work that must happen in order, such as printing. It runs on the calling thread.
using Delivery = std::function<void()>;
/// The rest of the work, which runs on several images at once. `index` counts from 0, and `path` outlives
/// the delivery.
using ImageTask = std::function<Delivery(const std::filesystem::path& path, const Image& image, std::size_t index)>;

struct ImageCounts {
  std::size_t done = 0;
  std::size_t failed = 0;

  /// A run in which every image failed must not replace an earlier run's files.
  bool has_result() const { return done > 0 || failed == 0; }
};

ImageCounts for_each_image(std::span<const std::filesystem::path> images, const Model& model, const ImageTask& task);

/// For the image of the command line, or else for each that is entered at the prompt. `announce` gets each path before
/// the file is read.
ImageCounts for_each_entered_image(const Options& options, const Model& model, const ImageTask& task,
                                   const std::function<void(const std::filesystem::path&)>& announce = {});

}  // namespace nightglass::compat
