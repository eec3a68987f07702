// A cfg, a tree of classes and the start of a weights file, with a form feed between them.

#include "formats/network.h"
#include "formats/text.h"
#include "formats/weights.h"
#include "harness.h"

namespace nightglass::fuzz {
namespace {

constexpr const char* kTree = "classes.tree";
constexpr std::size_t kMostValues = 1 << 10;

/// Only a file of just the right size gets far, so `start` is also tried at that size.
void try_weights(Network& network, std::string_view start) {
  attempt("a.weights", [&] { inspect_starting_weights(network, in_memory("a.weights", start)); });
  attempt("a.weights", [&] { attach_weights(network, in_memory("a.weights", start)); });

  std::size_t values = 0;
  for (const Parameter& parameter : network.graph.parameters) values += parameter.size();
  if (values > kMostValues) return;
  std::size_t stored = 0;
  for (const StoredArray& array : network.arrays) stored += network.graph.parameters[array.parameter].size();
  for (const std::size_t header_bytes : {16, 20}) {
    std::string bytes(start);
    bytes.resize(header_bytes + stored * sizeof(float));
    attempt("a.weights", [&] {
      attach_weights(network, in_memory("a.weights", bytes));
      for (ParameterId id = 0; id < network.graph.parameters.size(); ++id) network.graph.read(id);
    });
  }
}

}  // namespace

void test_one(std::string_view bytes) {
  std::vector<std::string_view> parts = split(bytes, '\f');
  parts.resize(3);
  attempt("", [&] {
    const InputFile cfg = in_memory("a.cfg", parts[0]);
    for (const Section& layer : read_cfg(cfg).layers) {
      if (!layer.has("tree")) continue;
      if (layer.find("tree")->written != kTree) return;  // a cfg can name any file, and a fuzzer opens only its own
      on_disk(kTree, parts[1]);
    }
    Network network = read_network(cfg, {}, bytes.size() % 4 == 0 ? Use::training : Use::inference);
    require(network.layers.size() == network.cfg.layers.size() && !network.graph.outputs.empty(), "a part is missing");
    try_weights(network, parts[2]);
  });
}

}  // namespace nightglass::fuzz
