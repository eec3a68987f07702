// The commands that write weights: train and partial.

#include "nightglass/train.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/os_program.h"
#include "command/broadcast.h"
#include "command/commands.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "device.h"
#include "nightglass/error.h"
#include "nightglass/system.h"
#include "nightglass/video.h"
#include "quiet_ranks.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

double number_in(const CfgSection& section, const std::string& key) {
  const auto found = section.values.find(key);
  return found != section.values.end() ? parse_number<double>(found->second).value_or(0) : 0;
}

/// A run as Darknet tells of it.
class TrainingLog {
 public:
  TrainingLog(const Options& options, ModelInfo model, std::size_t images)
      : options_(options), model_(std::move(model)), images_(images), sections_(read_cfg_sections(options.cfg)) {
    if (options.mjpeg_port > 0) viewers_.emplace(options.listen, options.mjpeg_port, mjpeg_form());
  }

  void start(const TrainStart& run) {
    info_ = run.info;
    name_ = run.name;
    drawn_chart_ = run.folder / (name_ + "_chart.png");
    // Darknet's two names for the chart, unless a picture of the dataset has one of them.
    chart_copies_ = {"chart.png", "chart_" + name_ + ".png"};
    std::erase_if(chart_copies_, ProtectedInputs::contains);
    print_layers(model_);
    report(run.problems);
    cli::note(fmt::format("nightglass {} trains it on {}, {}", version(), info_.device, info_.precision));
    if (info_.ranks > 1)
      cli::note(fmt::format("{} devices share each batch, and exchange by {}", info_.ranks, info_.exchange));
    const CfgSection& net = sections_.front();
    cli::print(fmt::format("{}\n{}Learning Rate: {:g}, Momentum: {:g}, Decay: {:g}\n{}", cli::printable(name_),
                           info_.detector ? "" : "1\n", number_in(net, "learning_rate"), number_in(net, "momentum"),
                           number_in(net, "decay"),
                           info_.detector ? head_lines(model_) : fmt::format("{}\n", images_)));
    mark_ = Clock::now();
  }

  void note_saved(const fs::path& weights) {
    if (std::ranges::count(saved_, weights) > 0) return;
    if (saved_.empty()) step_seconds_ = seconds_since(mark_);
    saved_.push_back(weights);
  }

  void note_evaluated(const Evaluation& evaluation) { evaluation_ = evaluation; }

  void show(const TrainProgress& progress) {
    const double whole = seconds_since(mark_);
    const double step = saved_.empty() ? whole : step_seconds_;
    const double computing = std::max(0., step - progress.loading_seconds);
    const double hours = static_cast<double>(info_.iterations - progress.iteration) * whole / 3600;
    const double smoothed = hours_left_ < 0 ? hours : 0.99 * hours_left_ + 0.01 * hours;
    if (!info_.detector) hours_left_ = smoothed;
    cli::print(fmt::format("{}Loaded: {:f} seconds\n", resizing_lines(progress), progress.loading_seconds));
    for (const HeadReport& head : progress.heads) show_head(head, head.layer == progress.heads.back().layer);
    cli::print(info_.detector ? detector_lines(progress, computing) : classifier_line(progress, computing));
    hours_left_ = smoothed;
    if (evaluation_) show_evaluation(*std::exchange(evaluation_, {}), whole - step);
    show_saved();
    // Again and again, because some browsers show a picture only when the next one comes.
    if (!chart_part_.empty() && seconds_since(chart_sent_) > 1) {
      viewers_->send(chart_part_);
      chart_sent_ = Clock::now();
    }
    mark_ = Clock::now();
  }

  void show_saved() {
    for (const fs::path& weights : saved_) cli::note("Saving weights to " + weights.string());
    if (!std::exchange(saved_, {}).empty()) publish_chart();
  }

 private:
  std::string resizing_lines(const TrainProgress& progress) {
    const double random = number_in(sections_.back(), "random");
    const bool changed = std::exchange(size_, progress.size) != progress.size;
    if (random == 0 || !(changed || (progress.iteration - 1) % 10 == 0)) return "";
    return fmt::format("Resizing, random_coef = {:.2f} \n\n {} x {} \n", random == 1 ? 1.4 : random, size_.width,
                       size_.height);
  }

  void show_head(const HeadReport& head, bool ends_mini_batch) {
    const CfgSection& section = sections_.at(head.layer + 1);
    if (section.name == "region") {
      const auto mean = [&](double value) { return head.assigned > 0 ? fmt::format("{:f}", value) : "-nan"; };
      return cli::print(fmt::format(
          "Region Avg IOU: {}, Class: {}, Obj: {}, No Obj: {:f}, Avg Recall: {},  count: {}\n", mean(head.iou),
          mean(head.class_score), mean(head.objectness), head.any_objectness, mean(head.recall), head.assigned));
    }
    const std::string& kind = section.values.at("iou_loss");
    cli::note(fmt::format(
        "v3 ({} loss, Normalizer: (iou: {:.2f}, obj: {:.2f}, cls: {:.2f}) Region {} Avg (IOU: {:f}), count: {}, "
        "class_loss = {:f}, iou_loss = {:f}, total_loss = {:f} ",
        kind == "mse" || kind == "giou" ? kind : "iou", number_in(section, "iou_normalizer"),
        number_in(section, "obj_normalizer"), number_in(section, "cls_normalizer"), head.layer, head.iou,
        std::max(head.assigned, 1), head.class_loss, head.loss - head.class_loss, head.loss));
    assigned_ += head.assigned;
    rewritten_ += head.rewritten;
    if (!ends_mini_batch || assigned_ == 0) return;
    const double share = static_cast<double>(rewritten_) / static_cast<double>(assigned_);
    cli::note(fmt::format(" total_bbox = {}, rewritten_bbox = {:f} % ", assigned_, 100 * share));
  }

  std::string detector_lines(const TrainProgress& progress, double seconds) const {
    std::string text;
    if (options_.evaluate) text += fmt::format("\n (next mAP calculation at {} iterations) ", progress.next_evaluation);
    if (score_ > 0) {
      text += fmt::format("\n Last accuracy mAP@{:.2f} = {:.2f} %, best = {:.2f} % ", options_.iou_threshold,
                          100 * score_, 100 * best_score_);
    }
    const std::string scores = score_ > 0 ? fmt::format(" map={:.2f} best={:.2f}", score_, best_score_) : "";
    if (!cli::is_logging()) {  // it clears the screen and rings the bell
      text += fmt::format("\x1b[H\x1b[J{}/{}: loss={:.1f}{} hours left={:.1f}\a", progress.iteration, info_.iterations,
                          progress.loss, scores, hours_left_);
    }
    return text + fmt::format("\n {}: {:f}, {:f} avg loss, {:f} rate, {:f} seconds, {} images, {:f} hours left\n",
                              progress.iteration, progress.loss, progress.average_loss, progress.learning_rate, seconds,
                              progress.iteration * info_.batch, hours_left_);
  }

  std::string classifier_line(const TrainProgress& progress, double seconds) const {
    const std::int64_t seen = progress.iteration * info_.batch;
    return fmt::format("{}, {:.3f}: {:f}, {:f} avg, {:f} rate, {:f} seconds, {} images, {:f} hours left\n",
                       progress.iteration, static_cast<double>(seen) / static_cast<double>(images_), progress.loss,
                       progress.average_loss, progress.learning_rate, seconds, seen, hours_left_);
  }

  void show_evaluation(const Evaluation& evaluation, double seconds) {
    if (evaluation.classifier) {
      return cli::print(
          fmt::format("\n accuracy top{} = {:f} \n", evaluation.classifier->k, evaluation.classifier->topk));
    }
    print_map_heading(model_);
    print_map(evaluation, options_, seconds);
    score_ = evaluation.detector->map;
    cli::print(fmt::format("\n mean_average_precision (mAP@{:.2f}) = {:f} \n{}", options_.iou_threshold, score_,
                           score_ >= best_score_ ? "New best mAP!\n" : ""));
    best_score_ = std::max(best_score_, score_);
  }

  /// Training goes on if this fails.
  void publish_chart() {
    if (!is_there(drawn_chart_)) return;
    try {
      if (viewers_) chart_part_ = mjpeg_part(to_jpeg(Image::read(drawn_chart_)));
      const InputFile chart = InputFile::open(drawn_chart_);
      for (const fs::path& copy : chart_copies_) write_file(copy, chart.read_all(chart.size()));
    } catch (const std::runtime_error& error) {
      warn(error.what());
    }
  }

  const Options& options_;
  ModelInfo model_;
  std::size_t images_;
  std::vector<CfgSection> sections_;
  std::string name_;
  TrainerInfo info_;
  fs::path drawn_chart_;
  std::vector<fs::path> chart_copies_;
  std::optional<Broadcast> viewers_;
  std::string chart_part_;
  Clock::time_point chart_sent_;

  // What has happened since the last iteration was shown.
  Clock::time_point mark_;
  double step_seconds_ = 0;
  std::vector<fs::path> saved_;
  std::optional<Evaluation> evaluation_;

  Size size_;
  std::int64_t assigned_ = 0;
  std::int64_t rewritten_ = 0;
  double hours_left_ = -1;
  double score_ = -1;
  double best_score_ = -1;
};

/// If the model's files are wrong, all that is wrong with the dataset is told too.
ModelInfo inspect_model(const Options& options, const DataEntries& data) {
  try {
    return Model::inspect(options.cfg, {.names = is_there(data.names) ? data.names : "", .device = "cpu"});
  } catch (const InputError&) {
    const CheckReport checked =
        check_dataset(options.data, options.cfg, {.weights = options.weights, .clear = options.clear});
    if (checked.ok) throw;
    report(checked.problems);
    throw InputError(options.data + ": cannot be trained on");
  }
}

}  // namespace

bool train_network(const Options& options) {
  // First of all: MPICH leaves the others waiting for a rank that exits before it has joined them.
  const bool is_root = launched_rank() == 0;
  require_file(options.data);
  const DataEntries data = read_data_entries(options.data);
  const std::size_t images = open_list(options, data.train, "train").size();
  require_file(options.cfg);
  if (!options.weights.empty()) require_file(options.weights);
  std::optional<TrainingLog> log;
  if (is_root) log.emplace(options, inspect_model(options, data), images);
  std::optional<os::StopRequest> stop_request;

  TrainOptions job;
  job.trainer.weights = options.weights;
  job.trainer.clear = options.clear;
  job.overwrite = true;
  job.darknet_names = true;
  job.evaluate = options.evaluate;
  job.evaluation_epochs = options.evaluation_epochs;
  job.evaluation.iou = options.iou_threshold;
  job.evaluation.threshold = options.threshold;
  if (data.valid.empty()) job.evaluation.list = data.train;
  job.started = [&](const TrainStart& run) {
    if (log) log->start(run);
    stop_request.emplace();
  };
  job.progress = [&](const TrainProgress& progress) {
    if (log) log->show(progress);
    return !os::StopRequest::has_come();
  };
  job.evaluated = [&](const Evaluation& evaluation) { log->note_evaluated(evaluation); };
  job.saved = [&](const fs::path& weights) { log->note_saved(weights); };
  if (log && options.save_samples) {
    job.samples = "aug";
    cli::note("The pictures of the first batch go to the folder aug");
  }
  const auto train_on = [&](const std::string& device, const std::string& precision) {
    job.trainer.device = device;
    job.trainer.precision = precision;
    return train(options.data, options.cfg, job);
  };
  const std::optional<TrainResult> result =
      cli::leaving_errors_to_rank_0([&] { return on_chosen_device(options.gpus, train_on); });
  if (log) log->show_saved();
  return result && result->ending != TrainResult::Ending::stopped;
}

bool write_partial(const Options& options) {
  require_file(options.cfg);
  require_file(options.weights);
  write_backbone(options.cfg, options.weights, options.layers, options.out);
  cli::note("Saving weights to " + options.out);
  return true;
}

}  // namespace nightglass::compat
