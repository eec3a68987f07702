#include "runtime/context.h"

namespace nightglass {

Context::Context(const Program& program, int capacity)
    : Context(program, capacity, program.plan().plan_arena(capacity)) {}

Context::Context(const Program& program, int capacity, const ArenaPlan& arena_plan)
    : plan_(program.plan()),
      capacity_(capacity),
      arena_(program.device().allocate(arena_plan.memory.bytes)),
      queue_(program.device().make_queue(capacity)),
      binding_(plan_, arena_plan, arena(), program.weights()),
      detection_{{}, plan_.options.nms_distance_power, binding_.detection_scratch()} {
  for (const ExecutionPlan::Head& head : plan_.heads) {
    detection_.heads.push_back({head.op, binding_.tensor(head.input), program.weights() + head.table_offset});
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
  std::vector<double> times(plan_.entries.size());
  for (std::size_t step = 0; step < times.size(); ++step) {
    times[step] = queue_->time([&] { binding_.launch(*queue_, step, step + 1, static_cast<int>(batch.size())); });
  }
  return times;
}

void Context::run_watched(std::span<Request* const> batch, FunctionRef<void(std::size_t, const DeviceTensor&)> watch) {
  sample(batch);
  for (std::size_t step = 0; step < plan_.trunk_size(); ++step) {
    const std::vector<TensorId>& inputs = plan_.entries[step].step.node.inputs;
    if (!inputs.empty()) watch(step, binding_.tensor(inputs[0]));
    queue_->time([&] { binding_.launch(*queue_, step, step + 1, static_cast<int>(batch.size())); });  // and waits
  }
}

void Context::sample(std::span<Request* const> batch) {
  std::vector<Upload*> uploads;
  uploads.reserve(batch.size());
  for (const Request* request : batch) uploads.push_back(request->upload);
  queue_->sample(uploads, binding_.tensor(Graph::kInput));
}

void Context::launch(int batch, bool with_outputs) {
  const std::size_t steps = with_outputs ? plan_.entries.size() : plan_.trunk_size();
  queue_->replay(2 * batch + (with_outputs ? 1 : 0), [&] { binding_.launch(*queue_, 0, steps, batch); });
}

void Context::read_outputs(std::span<Request* const> batch) {
  for (std::size_t image = 0; image < batch.size(); ++image) {
    for (std::size_t i = 0; i < plan_.graph.outputs.size(); ++i) {
      const std::span<float> output = batch[image]->outputs[i];
      const Address stored = binding_.tensor(plan_.graph.outputs[i]).address;
      queue_->read(stored + image * output.size_bytes(), std::as_writable_bytes(output));
    }
  }
}

}  // namespace nightglass
