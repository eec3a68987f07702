#include "runtime/program.h"

#include <exception>

#include "base/team.h"

namespace nightglass {

Program::Program(Blueprint blueprint, int threads)
    : blueprint_(std::move(blueprint)), weights_(device().allocate(blueprint_.weights_size)) {
  Graph& graph = blueprint_.graph;
  const std::vector<Blueprint::Entry>& entries = blueprint_.entries;

  std::vector<std::exception_ptr> failures(entries.size());
  Team team(threads);
  team.work([&] {
    team.for_each(static_cast<int>(entries.size()), [&](int i, Team::Member& /*member*/) {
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

  for (const Blueprint::Head& head : blueprint_.heads) {
    const std::vector<float> table = graph.read(head.table);
    weights_->write(head.table_offset, std::as_bytes(std::span(table)));
  }
  // This lets go of the weights file.
  for (Parameter& parameter : graph.parameters) parameter.source = nullptr;
}

}  // namespace nightglass
