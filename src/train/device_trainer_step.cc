// One update: the mini-batches, and then the optimiser.

#include "train/device_trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/random.h"

namespace nightglass {
namespace {

/// Until so many images are seen, `[region]` pulls every box towards its anchor.
constexpr std::uint64_t kRegionWarmUp = 12800;
/// The moving average becomes the weights so many iterations before the end.
constexpr int kIterationsAfterAveraging = 1000;

// Random streams, apart from those of the initial weights.
constexpr std::uint64_t kDropoutStream = 1ULL << 40;
constexpr std::uint64_t kRateStream = kDropoutStream + 1;

enum Recording : int { forward_steps, backward_steps, update_steps, first_overlapped_part };

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

std::vector<float> truth_rows(std::span<const TrainingImage> images, int most_truths) {
  std::vector<float> rows;
  for (const TrainingImage& image : images) {
    const std::size_t end = rows.size() + 1 + 5 * static_cast<std::size_t>(most_truths);
    const std::size_t count = std::min<std::size_t>(image.truths.size(), most_truths);
    rows.push_back(static_cast<float>(count));
    for (const auto& [class_id, box] : std::span(image.truths).first(count)) {
      rows.insert(rows.end(), {static_cast<float>(class_id), box.x, box.y, box.width, box.height});
    }
    rows.resize(end);
  }
  return rows;
}

/// A layer's LossSums, over the images of a mini-batch.
class Totals {
 public:
  explicit Totals(std::span<const float> sums) : images_(static_cast<double>(sums.size()) / Sum::kCount) {
    for (std::size_t i = 0; i < sums.size(); ++i) totals_[i % Sum::kCount] += sums[i];
  }

  double cost(const TrainingGraph::Loss& loss) const {
    return totals_[Sum::cost] + (loss.iou_weight != 0 ? loss.iou_weight * for_each_pair(Sum::iou_losses) : 0);
  }

  HeadReport report(const TrainingGraph::Loss& loss) const {
    return {.layer = loss.layer,
            .assigned = static_cast<int>(totals_[Sum::assigned]),
            .iou = for_each_pair(Sum::ious),
            .rewritten = static_cast<int>(totals_[Sum::rewritten]),
            .loss = totals_[Sum::squares] / images_,
            .class_loss = totals_[Sum::class_squares] / images_,
            .recall = for_each_pair(Sum::recalled),
            .class_score = for_each_pair(Sum::class_scores),
            .objectness = for_each_pair(Sum::objectness),
            .any_objectness = totals_[Sum::any_objectness] / images_ / loss.region_slots};
  }

 private:
  using Sum = ops::LossSums;

  double for_each_pair(Sum::Kind kind) const { return totals_[kind] / std::max(totals_[Sum::assigned], 1.0); }

  double images_;
  std::array<double, Sum::kCount> totals_{};
};

}  // namespace

void DeviceTrainer::check(Batch batch, int count) const {
  require_intact();
  if (std::ssize(batch) != count)
    fail<ArgumentError>("found {} images; expected the batch of {}, which is {}", batch.size(), cfg_.name(), count);
  const Size usual{info_.input.width, info_.input.height};
  const Size size{batch[0].image.width, batch[0].image.height};
  const std::optional<Size>& largest = options_.largest_size;
  if (size != usual && (!largest || size.width > std::max(largest->width, usual.width) ||
                        size.height > std::max(largest->height, usual.height))) {
    fail<ArgumentError>("the images are {}x{}; expected {}x{}", size.width, size.height, usual.width, usual.height);
  }
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (Size{batch[i].image.width, batch[i].image.height} != size)
      fail<ArgumentError>("image {} has another size than the first", i);
    if (!info_.detector && batch[i].truths.size() != 1)
      fail<ArgumentError>("image {} has {} classes; expected one", i, batch[i].truths.size());
    for (const auto& [class_id, box] : batch[i].truths) {
      if (class_id < 0 || class_id >= info_.classes)
        fail<ArgumentError>("image {} has class {}; expected 0 to {}", i, class_id, info_.classes - 1);
      const bool is_box = box.x >= 0 && box.x <= 1 && box.y >= 0 && box.y <= 1 && box.width > 0 && box.width <= 2 &&
                          box.height > 0 && box.height <= 2;
      if (info_.detector && !is_box) {
        fail<ArgumentError>(
            "image {} has the box {} {} {} {}; expected its centre, width and height as fractions of the image", i,
            box.x, box.y, box.width, box.height);
      }
    }
  }
}

float DeviceTrainer::step(Batch batch, FunctionRef<Batch()> following) {
  check(batch, share().count);
  if (reducer_) options_.ranks->barrier();  // if another rank has failed, this throws while the weights are intact
  broken_ = true;                           // until the update is complete
  double loss = 0;
  try {
    loss = run_mini_batches(batch, following);
    if (reducer_) {
      reducer_->finish(mini_batches());
      reducer_->drop_held_deltas(iteration());
      loss = gather_loss(loss);
    }
  } catch (...) {
    if (reducer_) reducer_->abandon();
    throw;
  }
  if (!is_finite(static_cast<float>(loss))) {
    fail<DivergenceError>(
        "the loss is {} in iteration {}. Likely causes: learning_rate is too high, burn_in is too short, or the "
        "anchors do not suit the boxes",
        std::isnan(loss) ? "NaN" : "infinite", iteration());
  }
  update();
  broken_ = false;
  return static_cast<float>(loss / info_.batch);
}

/// Returns the sum of their losses.
double DeviceTrainer::run_mini_batches(Batch batch, FunctionRef<Batch()> following) {
  const Size size{batch[0].image.width, batch[0].image.height};
  const int stopped = stopped_layer(network_.cfg, iteration());
  if (size != compiled_->size() || stopped != stopped_layer_) {
    Network network = read_network(cfg_, pixels(info_.input) > 1 ? std::optional(size) : std::nullopt, Use::training);
    enter(compile(network, stopped), compiled_->training.persistent_parameters);
    stopped_layer_ = stopped;
  }
  compiled_->prepare_weights();
  // Dropout and the warm-up go by the count of images, so a rank counts those of the others too.
  const std::uint64_t seen_after = seen_ + info_.batch;
  seen_ += share().first;
  double loss = 0;
  head_reports_.clear();
  while (!batch.empty()) {
    launch_forward(batch.first(mini_batch()));
    batch = batch.subspan(mini_batch());
    loss += run_backward(batch.empty(), [&] {
      if (const Batch next = batch.empty() ? following() : batch; !next.empty())
        uploaders_[0].start(next.first(mini_batch()));
    });
  }
  seen_ = seen_after;
  return loss;
}

void DeviceTrainer::launch_forward(Batch images) {
  TrainingPlan& compiled = *compiled_;
  seen_ += images.size();
  const std::uint64_t bits = RandomStream(options_.seed, kDropoutStream).bits(seen_);
  const ops::Controls controls{static_cast<float>(bits & 0xFFFFFF), static_cast<float>(bits >> 40),
                               seen_ < kRegionWarmUp ? 1.F : 0.F};
  compiled.queue->write(address_of(compiled.training.controls), bytes_of(controls));
  const std::vector<float> truths = truth_rows(images, compiled.training.most_truths);
  compiled.queue->write(address_of(compiled.training.truths), std::as_bytes(std::span(truths)));

  uploaders_[0].deliver(images, *compiled.queue, compiled.binding->tensor(Graph::kInput));
  std::swap(uploaders_[0], uploaders_[1]);
  compiled.launch(forward_steps, compiled.forward_step, compiled.backward_step);
}

/// Returns the loss as soon as the forward pass has it, so that the device gets its next work during the backward pass.
double DeviceTrainer::run_backward(bool is_last, FunctionRef<void()> meanwhile) {
  TrainingPlan& compiled = *compiled_;
  const std::vector<TrainingGraph::Loss>& losses = compiled.training.losses;
  std::vector sums(losses.size(), std::vector<float>(mini_batch() * std::size_t{ops::LossSums::kCount}));
  std::vector<Queue::Reading> readings;
  readings.reserve(losses.size());
  for (const TrainingGraph::Loss& loss : losses)
    readings.push_back({address_of(loss.sums), std::as_writable_bytes(std::span(sums[readings.size()]))});

  if (reducer_ && is_last) {
    reducer_->overlap(compiled.backward_step, [&](int part, std::size_t first, std::size_t last) {
      compiled.launch(first_overlapped_part + part, first, last);
    });
    compiled.queue->read_during(readings, meanwhile);  // after which the queue is idle, as the reducer needs
  } else {
    compiled.queue->read_during(readings, [&] {
      compiled.launch(backward_steps, compiled.backward_step, compiled.update_step);
      meanwhile();
    });
  }

  double cost = 0;
  for (std::size_t i = 0; i < losses.size(); ++i) {
    const Totals totals(sums[i]);
    cost += totals.cost(losses[i]);
    if (info_.detector) head_reports_.push_back(totals.report(losses[i]));
  }
  return cost / static_cast<double>(losses.size());
}

/// With the reports on the heads, for the mini-batches of all ranks.
double DeviceTrainer::gather_loss(double own) {
  const std::vector<std::string> messages =
      options_.ranks->all_gather(to_message<double>({&own, 1}) + to_message<HeadReport>(head_reports_));
  double loss = 0;
  head_reports_.clear();
  for (const std::string_view message : messages) {
    loss += from_message<double>(message.substr(0, sizeof own)).at(0);
    const std::vector<HeadReport> reports = from_message<HeadReport>(message.substr(sizeof own));
    head_reports_.insert(head_reports_.end(), reports.begin(), reports.end());
  }
  return loss;
}

float DeviceTrainer::rate() const {
  return schedule_.rate(iteration(), RandomStream(options_.seed, kRateStream).uniform(iteration()));
}

bool DeviceTrainer::is_time_to_average() const {
  const int last = schedule_.iterations();
  return average_keep_ != 0 && iteration() >= last / 2 && iteration() < last - kIterationsAfterAveraging;
}

void DeviceTrainer::update() {
  Section& net = network_.cfg.net;
  const auto t = static_cast<double>(iteration());
  const auto correction = [&](std::string_view key) {
    return static_cast<float>(1 / (1 - std::pow(net.real(key), t)));
  };
  ops::UpdateControls controls{static_cast<float>(t), rate(), static_cast<float>(info_.batch), correction("B1"),
                               correction("B2")};
  if (is_time_to_average()) {
    // It starts from the weights as they are, also in a run that takes up the work later than the middle.
    controls.average_keep = std::exchange(has_average_, true) ? average_keep_ : 0;
  } else if (std::exchange(has_average_, false) && iteration() == schedule_.iterations() - kIterationsAfterAveraging) {
    controls.adopt_average = 1;
  }
  TrainingPlan& compiled = *compiled_;
  compiled.queue->write(address_of(compiled.training.update_controls), bytes_of(controls));
  compiled.launch(update_steps, compiled.update_step, compiled.plan.entries.size());
}

std::vector<float> DeviceTrainer::loss_delta(std::size_t loss) {
  const DeviceTensor delta = compiled_->binding->tensor(compiled_->training.losses.at(loss).delta);
  std::vector<float> values(mini_batch() * elements(delta.layout.shape));
  compiled_->queue->read(delta.address, std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace nightglass
