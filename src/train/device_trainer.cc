// Setting a DeviceTrainer up, and saving and restoring its state.

#include "train/device_trainer.h"

#include <algorithm>

#include "backend/collage_packer.h"
#include "backend/generic_kernel.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "base/limits.h"
#include "formats/weights.h"
#include "runtime/fit.h"
#include "train/loss_settings.h"

namespace nightglass {

DeviceTrainer::DeviceTrainer(std::shared_ptr<const Device> device, InputFile cfg, DeviceTrainerOptions options)
    : device_(std::move(device)),
      cfg_(std::move(cfg)),
      options_(std::move(options)),
      network_(read_network(cfg_, options_.size, Use::training)),
      schedule_(network_.cfg.net, options_.iterations, options_.shortest_burn_in) {
  Section& net = network_.cfg.net;
  const int batch = net.integer("batch", 1);
  info_.device = device_->info().id;
  info_.precision = precision_name(device_->precision());
  info_.iterations = schedule_.iterations();
  info_.input = network_.graph.shapes[Graph::kInput];
  info_.detector = std::ranges::any_of(network_.graph.nodes,
                                       [](const Node& node) { return std::holds_alternative<ops::Head>(node.op); });
  info_.classes =
      info_.detector ? network_.classes : static_cast<int>(elements(network_.graph.shapes[network_.graph.outputs[0]]));
  info_.subdivisions = std::min(net.integer("subdivisions", 1), batch);
  info_.batch = batch / info_.subdivisions * info_.subdivisions;
  info_.warnings = ignored_training_keys(network_.cfg);
  info_.warnings.insert(info_.warnings.end(), options_.warnings.begin(), options_.warnings.end());
  average_keep_ = net.real("ema_alpha");
  if (average_keep_ != 0 && schedule_.iterations() <= 2000) {
    info_.warnings.push_back(fmt::format("{}:{}: ema_alpha has no effect in a run of 2000 iterations or fewer",
                                         net.file(), net.line_of("ema_alpha")));
  }

  attach_initial_weights(network_, options_.seed);
  if (options_.weights) {
    const StartingWeights start = inspect_starting_weights(network_, *options_.weights);
    attach_leading_weights(network_, *options_.weights, start.layers);
    info_.loaded_layers = start.layers;
    // Only this network's own weights can be a run to go on with.
    if (!options_.clear && options_.weights->size() == start.needed_bytes) seen_ = start.seen;
  }

  if (options_.ranks != nullptr) {
    spread_over_ranks();
  } else {
    fit_memory();
  }
  parameters_ = device_->allocate(parameter_bytes_);
  arena_ = device_->allocate(arena_bytes_);
  const Size largest = options_.largest_size.value_or(Size{});
  const Shape upload{info_.input.channels, std::max(info_.input.height, largest.height),
                     std::max(info_.input.width, largest.width)};
  for (BatchUploader& uploader : uploaders_)
    uploader = paints() ? BatchUploader(*device_, collage_room(upload)) : BatchUploader(*device_, upload, mini_batch());
  stopped_layer_ = stopped_layer(network_.cfg, iteration());
  enter(compile(network_, stopped_layer_), 0);
  use_spare_memory();
  // The starting weights are on the device now, and their file may go.
  options_.weights.reset();
  for (Graph* graph : {&network_.graph, &compiled_->training.graph, &compiled_->plan.graph}) {
    for (const StoredArray& array : network_.arrays) graph->parameters[array.parameter].source = nullptr;
  }

  const std::vector<std::string> warnings = network_.cfg.warnings();
  info_.warnings.insert(info_.warnings.end(), warnings.begin(), warnings.end());
}

std::unique_ptr<TrainingPlan> DeviceTrainer::compile(Network& network, int stopped_layer) const {
  TrainingGraph training = build_training_graph(network, {mini_batch(), stopped_layer, schedule_.burn_in()});
  std::vector<ParameterId> leading;
  if (reducer_) leading = GradientReducer::leading_parameters(training);
  return std::make_unique<TrainingPlan>(device_, std::move(training), std::move(leading), mini_batch(), lean_);
}

/// With the two uploaders.
std::size_t DeviceTrainer::bytes_of_plan(const TrainingPlan& compiled) const {
  const Shape& input = compiled.plan.input_shape();
  const std::size_t uploader = paints() ? device_->allocation_bytes(CollagePacker::capacity(collage_room(input)))
                                        : mini_batch() * device_->upload_bytes(input);
  return compiled.plan.program_bytes() + device_->allocation_bytes(compiled.arena.memory.bytes) +
         device_->queue_bytes(mini_batch()) + 2 * uploader;
}

/// Finds subdivisions that give every rank a mini-batch, and that fit the memory of each.
void DeviceTrainer::spread_over_ranks() {
  Ranks& ranks = *options_.ranks;
  info_.ranks = ranks.count();
  if (info_.batch < info_.ranks) {
    fail<ArgumentError>("{} has a batch of {}, which {} ranks cannot share. Raise batch, or use fewer ranks",
                        cfg_.name(), info_.batch, info_.ranks);
  }
  info_.exchange = reducer_.emplace(ranks, *device_, info_.warnings).medium();

  const auto raise_to = [&](int subdivisions, std::string_view reason) {
    info_.warnings.push_back(
        fmt::format("subdivisions is raised from {} to {}, so that {}. Batch norm now sees {} at a time",
                    info_.subdivisions, subdivisions, reason, info_.batch / subdivisions));
    info_.subdivisions = subdivisions;
    if (options_.subdivisions) options_.subdivisions = subdivisions;
  };
  info_.subdivisions = options_.subdivisions.value_or(info_.subdivisions);
  if (info_.subdivisions < info_.ranks) {
    int enough = info_.ranks;
    while (info_.batch % enough != 0 || !suits_ranks(enough)) ++enough;
    raise_to(enough, fmt::format("each of the {} ranks has a mini-batch", info_.ranks));
  }
  fit_memory();
  const std::vector<int> fitted = ranks.all_gather_value(info_.subdivisions);
  if (const auto most = std::ranges::max_element(fitted); *most != info_.subdivisions) {
    raise_to(*most, fmt::format("training fits the memory of rank {}", most - fitted.begin()));
    options_.subdivisions = *most;
    fit_memory();
  }
  ranks.barrier();  // those that share a device have all measured it before any allocates
  if (info_.subdivisions % info_.ranks != 0) {
    info_.warnings.push_back(fmt::format(
        "{} ranks cannot share {} subdivisions evenly, so some will wait. A multiple of {} keeps them all busy",
        info_.ranks, info_.subdivisions, info_.ranks));
  }
}

/// Whether they divide evenly among the ranks, if any can.
bool DeviceTrainer::suits_ranks(int subdivisions) const {
  return subdivisions % info_.ranks == 0 || info_.batch % info_.ranks != 0;
}

/// Raises the subdivisions until the largest plan fits.
void DeviceTrainer::fit_memory() {
  const bool varies = pixels(info_.input) > 1 && options_.largest_size;
  Network largest = read_network(cfg_, varies ? options_.largest_size : options_.size, Use::training);
  for (std::size_t i = 0; i < largest.arrays.size(); ++i) {
    const ParameterId id = largest.arrays[i].parameter;
    if (largest.graph.parameters[id].size() == network_.graph.parameters[id].size()) continue;
    largest.cfg.layers[largest.arrays[i].layer].reject(
        "", "the weights of this layer depend on the input's size, so it cannot be trained at several. Set random=0");
  }
  // Layers that thaw later need their memory all the same.
  const int stopped = stopped_layer(largest.cfg, Section::kLargestInteger);
  DeviceInfo device = device_->info();
  if (reducer_) device.free_bytes /= reducer_->sharers();
  const auto room_in = [&](std::size_t free) {
    const std::size_t allowed = MemoryBudget{options_.memory_limit, free}.room();
    return allowed - std::min(allowed, options_.reserved_bytes);
  };
  const int written = info_.subdivisions;
  const int last = options_.subdivisions.value_or(info_.batch);

  for (info_.subdivisions = options_.subdivisions.value_or(written); info_.subdivisions <= last; ++info_.subdivisions) {
    if (info_.batch % info_.subdivisions != 0 || mini_batch() > limits::kBatch) continue;
    if (info_.subdivisions != written && !suits_ranks(info_.subdivisions)) continue;
    // While there is a choice, a tenth stays free for the driver's own needs and for a display.
    const std::size_t room = room_in(info_.subdivisions < last ? device.free_bytes / 10 * 9 : device.free_bytes);
    lean_ = false;
    std::unique_ptr<TrainingPlan> compiled = compile(largest, stopped);
    lean_ = bytes_of_plan(*compiled) > room && compiled->could_be_leaner();
    if (lean_) compiled = compile(largest, stopped);
    if (info_.subdivisions < last && !fits_banks(compiled->plan, mini_batch())) continue;
    require_banks(compiled->plan, mini_batch());
    parameter_bytes_ = compiled->plan.weights_size;
    arena_bytes_ = compiled->arena.memory.bytes;
    info_.bytes = bytes_of_plan(*compiled);
    if (info_.bytes > room) continue;
    spare_bytes_ = room - info_.bytes;
    if (info_.subdivisions != written && !options_.subdivisions) {
      info_.warnings.push_back(fmt::format("subdivisions is raised from {} to {}, so that training fits in {}", written,
                                           info_.subdivisions, describe_bytes(room)));
    }
    return;
  }
  fail<MemoryError>(
      "training needs {} on {}, even with {} subdivisions, but {}{} are free. Use a smaller size or network{}",
      describe_bytes(info_.bytes + options_.reserved_bytes), device.id, last,
      options_.memory_limit ? fmt::format("the memory limit is {}; ", describe_bytes(*options_.memory_limit)) : "only ",
      describe_bytes(device.free_bytes), options_.memory_limit ? ", or raise the limit" : ", or free some memory");
}

/// For the pictures, and for a copy of the state. Neither changes a result.
void DeviceTrainer::use_spare_memory() {
  // The rest is for the driver's recordings, and for a smaller input that packs worse.
  std::size_t spare = spare_bytes_ / 4 * 3;
  const std::size_t pictures = paints() ? options_.pictures->bytes : 0;
  const std::size_t copy = device_->allocation_bytes(state_bytes());
  if (options_.copies_state && device_->copies_quickly() && (copy + pictures <= spare || copy <= spare / 4)) {
    try {
      state_copy_ = std::make_shared<StateCopy>(StateCopy{device_, device_->allocate(copy), device_->make_queue(1)});
      spare -= copy;
      info_.bytes += copy;
    } catch (const MemoryError&) {  // NOLINT(bugprone-empty-catch): another program came first, so checkpoints wait
    }
  }
  if (!paints()) return;
  picture_store_ = std::make_shared<PictureStore>(device_, std::min(pictures, spare));
  info_.bytes += picture_store_->capacity();
}

void DeviceTrainer::enter(std::unique_ptr<TrainingPlan> compiled, ParameterId first_to_write) {
  compiled_.reset();  // its queue finishes its work as it goes
  compiled_ = std::move(compiled);
  compiled_->queue = device_->make_queue(mini_batch());
  // A smaller input can happen to pack worse, or to take other kernels.
  if (compiled_->arena.memory.bytes > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = compiled_->arena.memory.bytes;
    arena_ = device_->allocate(arena_bytes_);
  }
  if (compiled_->plan.weights_size > parameter_bytes_) {
    std::vector<std::byte> persistent(compiled_->plan.parameter_offsets[first_to_write]);
    if (!persistent.empty()) compiled_->queue->read({parameters_.get()}, persistent);
    parameters_.reset();
    parameter_bytes_ = compiled_->plan.weights_size;
    parameters_ = device_->allocate(parameter_bytes_);
    if (!persistent.empty()) parameters_->write(0, persistent);
  }
  compiled_->binding.emplace(compiled_->plan, compiled_->arena, Address{arena_.get()}, Address{parameters_.get()});
  const Graph& graph = compiled_->plan.graph;
  for (ParameterId id = first_to_write; id < graph.parameters.size(); ++id) {
    read_in_pieces(graph, id, 1, [&](std::size_t first_row, std::span<const float> values) {
      write_parameter(id, std::as_bytes(values), first_row * graph.parameters[id].columns * sizeof(float));
    });
  }
  if (reducer_) reducer_->prepare(compiled_->training, compiled_->plan, *compiled_->queue, *parameters_);
}

void DeviceTrainer::write_parameter(ParameterId id, std::span<const std::byte> bytes, std::size_t offset) {
  compiled_->queue->settle();
  parameters_->write(compiled_->plan.parameter_offsets[id] + offset, bytes);
}

void DeviceTrainer::require_intact() const {
  if (broken_) fail<ArgumentError>("this trainer failed in the middle of an update. Start again from saved weights");
  device_->require_usable();
}

TrainerState DeviceTrainer::state() {
  require_intact();
  const auto read = [this](std::size_t offset, std::span<std::byte> to) {
    compiled_->queue->read({parameters_.get(), offset}, to);
  };
  return {network_, *compiled_, {seen_, iteration(), has_average_}, read};
}

std::optional<TrainerState> DeviceTrainer::copied_state() {
  require_intact();
  if (!state_copy_) return std::nullopt;
  compiled_->queue->copy({state_copy_->buffer.get()}, {parameters_.get()}, state_bytes());
  const auto read = [copy = state_copy_](std::size_t offset, std::span<std::byte> to) {
    copy->queue->read({copy->buffer.get(), offset}, to);
  };
  return TrainerState(network_, *compiled_, {seen_, iteration(), has_average_}, read);
}

void DeviceTrainer::restore_optimizer_state(std::span<const float> state) {
  const TrainerState own = this->state();
  const std::size_t needed = own.optimizer_size();
  if (state.size() != needed) {
    fail<InputError>(
        "the optimiser's state has {} values, and {} needs {}. It was saved for other layers, or with other adam or "
        "ema_alpha settings",
        state.size(), cfg_.name(), needed);
  }
  compiled_->queue->settle();
  for (const auto& [offset, size] : own.optimizer_arrays()) {
    parameters_->write(offset, std::as_bytes(state.first(size)));
    state = state.subspan(size);
  }
  if (reducer_) reducer_->drop_held_deltas(iteration());
  has_average_ = is_time_to_average() && iteration() > 0;
}

}  // namespace nightglass
