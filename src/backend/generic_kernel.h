#pragma once

#include "backend/backend.h"

namespace nightglass {

/// The base of the untuned kernels that call the definitions in src/ops. Profiles label them "plain".
/// It keeps the step's parameters as the graph has them.
class GenericKernel : public Kernel {
 public:
  GenericKernel(const Graph& graph, const Step& step);

  std::string name() const override { return "plain " + operation_name(node_.op); }
  std::size_t weight_bytes() const override { return offsets_.back(); }
  void load(const Graph& graph, Address weights) const override;

 protected:
  const Operation& op() const { return node_.op; }

  std::size_t parameter_count() const { return node_.parameters.size(); }
  Address parameter_address(const Arguments& arguments, std::size_t i) const {
    return arguments.parameters.empty() ? arguments.weights + offsets_[i] : arguments.parameters[i];
  }

  /// Fills in the `parameters` of an operation's operands.
  template <class Pointers>
  void find_parameters(const Arguments& arguments, Pointers& pointers) const {
    for (std::size_t i = 0; i < parameter_count(); ++i) pointers[i] = parameter_address(arguments, i).as<float>();
  }

 private:
  Node node_;
  std::vector<std::size_t> offsets_;  // of each parameter, and of the end
};

/// Calls `take(first_row, values)` for pieces of about a megabyte, so that a large layer is never held twice.
/// All pieces but the last have a multiple of `row_multiple` rows.
void read_in_pieces(const Graph& graph, ParameterId id, std::size_t row_multiple,
                    FunctionRef<void(std::size_t, std::span<const float>)> take);

}  // namespace nightglass
