#include "runtime/program.h"

#include <exception>

#include "base/thread_pool.h"

namespace nightglass {

Program::Program(ExecutionPlan plan, int threads)
    : plan_(std::move(plan)), weights_(device().allocate(plan_.weights_size)) {
  Graph& graph = plan_.graph;
  const std::vector<ExecutionPlan::Entry>& entries = plan_.entries;

  std::vector<std::exception_ptr> failures(entries.size());
  ThreadPool pool(threads);
  pool.session([&] {
    pool.parallel_for(static_cast<int>(entries.size()), [&](int i, ThreadPool::Worker& /*worker*/) {
      try {
        entries[i].kernel->load(graph, weights() + entries[i].weights_offset);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
  });
  // The earliest, so that the message is the same from run to run.
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }

  for (const ExecutionPlan::Head& head : plan_.heads) {
    const std::vector<float> table = graph.read(head.table);
    weights_->write(head.table_offset, std::as_bytes(std::span(table)));
  }
  // This lets go of the weights file.
  for (Parameter& parameter : graph.parameters) parameter.source = nullptr;
}

}  // namespace nightglass
