#include "command.h"

#include <fmt/core.h>

#include <new>

#include "base/output.h"
#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

void note_warnings(const ModelInfo& model) {
  for (const std::string& warning : model.warnings) note("warning: " + warning);
}

/// The library would download it too, but in silence.
ModelChoice located(ModelChoice choice, Needs needs) {
  choice.path = locate_watched(choice.path, needs);
  choice.options.weights = locate_watched(choice.options.weights, Needs::weights);
  return choice;
}

std::vector<Tensor> forward_file(const Model& model, const std::filesystem::path& path) {
  const Tensor input = Tensor::read(path);
  try {
    return model.forward(input);
  } catch (const ArgumentError& error) {  // the fault is the file's, and not the command line's
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

Feature serving_feature() {
  try {
    return {"serving", server_library()};
  } catch (const Error& error) {
    return {.name = "serving", .problem = error.what()};
  }
}

/// An address that was typed in the wrong place may be quoted by any message.
void note_error(const std::exception& error, const std::vector<std::string>& arguments) {
  std::string message = error.what();
  for (std::string_view argument : arguments) {
    if (argument.starts_with("--")) argument.remove_prefix(argument.find('=') + 1);
    if (!argument.empty()) message = replace_all(message, argument, hide_passwords(argument));
  }
  note("error: " + message);
}

Status try_to_run(const std::vector<std::string>& arguments) {
  try {
    // A rank that fails before it has joined MPI would leave the others waiting.
    if (!arguments.empty() && arguments[0] == "train") launched_rank();
    return dispatch(arguments);
  } catch (const ArgumentError& error) {
    note_error(error, arguments);
    return Status::wrong_usage;
  } catch (const std::bad_alloc&) {
    note("error: out of host memory");
  } catch (const std::exception& error) {
    note_error(error, arguments);
  }
  return Status::failure;
}

}  // namespace

int run(const std::vector<std::string>& arguments) {
  return static_cast<int>(try_to_run(arguments));
}

Status execute(const RunRequest& request, Format format) {
  const Model model = load_model(request.model);
  const ProtectedInputs inputs{request.input, model.info().cfg, model.info().weights, model.info().names_file,
                               model.info().calibration};
  const std::vector<Tensor> outputs = forward_file(model, request.input);
  RunReport report;
  for (const Tensor& output : outputs) {
    const std::filesystem::path path = request.output / fmt::format("output_{}.npy", report.outputs.size());
    require_not_input(path);
    report.outputs.push_back({path, output.shape});
  }
  make_folder(request.output);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].write(report.outputs[i].path);
  print_report(report, format);
  return Status::success;
}

Status execute(const ExportRequest& request, Format format) {
  const auto [path, files] = located(request.model, request.model.options.weights.empty() ? Needs::model : Needs::cfg);
  OnnxOptions options = request.options;
  options.weights = files.weights;
  options.names = files.names;
  const OnnxFile file = export_onnx(path, request.output, options);
  for (const std::string& warning : file.warnings) note("warning: " + warning);
  print_report(file, format);
  return Status::success;
}

Status execute(const InfoRequest& request, Format format) {
  const ModelChoice choice = located(request.model, Needs::cfg);
  const ModelInfo model = Model::inspect(choice.path, choice.options);
  note_warnings(model);
  print_report(model, format);
  return Status::success;
}

Status execute(const DoctorRequest& /*request*/, Format format) {
  DoctorReport report{doctor(), time_demo_precisions()};
  report.system.features.push_back(serving_feature());
  print_report(report, format);
  return Status::success;
}

Model load_model(const ModelChoice& choice) {
  const bool needs_weights = choice.options.weights.empty() && !choice.options.seed_missing_weights;
  const auto [path, options] = located(choice, needs_weights ? Needs::model : Needs::cfg);
  Model model = Model::load(path, options);
  note_warnings(model.info());
  note(fmt::format("Running {} on {}", model.info().name, describe_device(model.info())));
  return model;
}

void print_report(const Report& report, Format format) {
  print(format == Format::json ? to_json(report) : to_text(report));
}

void print_failure(const FailureReport& failure, Format format) {
  const bool named = failure.error.find(failure.source) <= 1;  // it may be in quotes
  note(fmt::format("error: {}{}", named ? "" : failure.source + ": ", failure.error));
  print_report(failure, format);
}

}  // namespace nightglass::cli
