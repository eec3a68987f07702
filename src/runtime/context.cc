#include "runtime/context.h"

namespace nightglass {

Context::Context(const Program& program, int capacity) : blueprint_(program.blueprint()), capacity_(capacity) {
  const ArenaPlan plan = blueprint_.plan_arena(capacity);
  arena_ = program.device().allocate(plan.memory.bytes);
  queue_ = program.device().make_queue(capacity);

  const auto tensor = [&](TensorId id) {
    return DeviceTensor{arena() + plan.tensor_offset(blueprint_.placements[id].storage), blueprint_.layouts[id]};
  };
  input_ = tensor(Graph::kInput);
  for (const Blueprint::Entry& entry : blueprint_.entries) {
    Arguments arguments{capacity,
                        {},
                        tensor(entry.step.node.output),
                        program.weights() + entry.weights_offset,
                        arena() + plan.scratch_offset(arguments_.size())};
    for (const TensorId input : entry.step.node.inputs) arguments.inputs.push_back(tensor(input));
    arguments_.push_back(std::move(arguments));
  }
  detection_ = {{}, blueprint_.options.nms_distance_power, arena() + plan.detection_offset()};
  for (const Blueprint::Head& head : blueprint_.heads) {
    detection_.heads.push_back({head.op, tensor(head.input), program.weights() + head.table_offset});
  }
}

void Context::run(std::span<Request* const> batch) {
  const bool wants_outputs = !batch.front()->detection;
  sample(batch);
  launch(static_cast<int>(batch.size()), wants_outputs);
  if (wants_outputs) return read_outputs(batch);

  std::vector<DetectionJob*> jobs;
  jobs.reserve(batch.size());
  for (Request* request : batch) jobs.push_back(&*request->detection);
  queue_->detect(detection_, jobs);
}

std::vector<double> Context::time_runs(std::span<Request* const> batch, int runs) {
  std::vector<double> times(runs);
  for (double& time : times) {
    sample(batch);  // each run writes over its input
    time = queue_->time([&] { launch(static_cast<int>(batch.size()), true); });
  }
  read_outputs(batch);
  return times;
}

std::vector<double> Context::time_steps(std::span<Request* const> batch) {
  sample(batch);
  std::vector<double> times(arguments_.size());
  for (std::size_t step = 0; step < times.size(); ++step) {
    times[step] = queue_->time([&] { launch_step(step, static_cast<int>(batch.size())); });
  }
  return times;
}

void Context::sample(std::span<Request* const> batch) {
  std::vector<Upload*> uploads;
  uploads.reserve(batch.size());
  for (const Request* request : batch) uploads.push_back(request->upload);
  queue_->sample(uploads, input_);
}

void Context::launch_step(std::size_t step, int batch) {
  arguments_[step].batch = batch;
  blueprint_.entries[step].kernel->launch(*queue_, arguments_[step]);
}

void Context::launch(int batch, bool with_outputs) {
  const std::size_t steps = with_outputs ? arguments_.size() : blueprint_.trunk_size();
  queue_->replay(2 * batch + (with_outputs ? 1 : 0), [&] {
    for (std::size_t step = 0; step < steps; ++step) launch_step(step, batch);
  });
}

void Context::read_outputs(std::span<Request* const> batch) {
  for (std::size_t image = 0; image < batch.size(); ++image) {
    std::size_t step = blueprint_.trunk_size();
    for (const std::span<float> output : batch[image]->outputs) {
      queue_->read(arguments_[step++].output.address + image * output.size_bytes(), std::as_writable_bytes(output));
    }
  }
}

}  // namespace nightglass
