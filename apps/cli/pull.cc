// The subcommand pull, and the bar of any download.

#include <fmt/core.h>

#include <memory>
#include <optional>

#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

/// A line for each file, and a bar that counts megabytes.
class PullWatcher {
 public:
  void show(const PullProgress& progress) {
    constexpr std::uint64_t kMegabyte = 1'000'000;
    const std::uint64_t total = progress.total.value_or(0) / kMegabyte;
    const std::uint64_t done = std::min(progress.done / kMegabyte, total);
    if (progress.file != last_.file) {
      bar_.reset();
      note(fmt::format("Downloading {}{}{}", progress.file, total > 0 ? fmt::format(" ({} MB)", total) : "",
                       progress.done > 0 ? fmt::format(", from byte {} on", progress.done) : ""));
    }
    if (!bar_ || progress.total != last_.total || progress.done < last_.done) {
      bar_.emplace(total, done);
    } else if (done > last_.done / kMegabyte) {
      bar_->show(done, "MB");
    }
    last_ = progress;
  }

 private:
  PullProgress last_;
  std::optional<ProgressBar> bar_;
};

}  // namespace

/// The bar goes with the options, so an error finds the line clear.
PullOptions watched_downloads(const std::string& mirror) {
  return {mirror,
          [watcher = std::make_shared<PullWatcher>()](const PullProgress& progress) { watcher->show(progress); }};
}

std::filesystem::path locate_watched(const std::filesystem::path& given, Needs needs) {
  return locate(given, needs, watched_downloads());
}

Status execute(const PullRequest& request, Format format) {
  if (request.list != request.names.empty()) {
    throw ArgumentError("expected either a model's name, as in `nightglass pull yolov4-tiny`, or --list");
  }
  if (request.list) print_report(known_models(), format);
  Status status = Status::success;
  for (const std::string& name : request.names) {
    try {
      const KnownModel model = pull(name, watched_downloads(request.mirror));
      print_report(model, format);
    } catch (const InputError& error) {
      print_failure({hide_passwords(name), error.what()}, format);
      status = Status::failure;
    }
  }
  return status;
}

}  // namespace nightglass::cli
