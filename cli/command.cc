#include "command.h"

#include <fmt/core.h>

#include <new>

#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

void note_warnings(const ModelInfo& model) {
  for (const std::string& warning : model.warnings) note("warning: " + warning);
}

Status execute(const PrintRequest& request, Format /*format*/) {
  print(request.text);
  return Status::success;
}

std::vector<Tensor> forward_file(const Model& model, const std::filesystem::path& path) {
  const Tensor input = Tensor::read(path);
  try {
    return model.forward(input);
  } catch (const ArgumentError& error) {  // the fault is the file's, and not the command line's
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

Status execute(const RunRequest& request, Format format) {
  const std::vector<Tensor> outputs = forward_file(load_model(request.model), request.input);
  RunReport report;
  for (const Tensor& output : outputs) {
    const std::filesystem::path path = request.output / fmt::format("output_{}.npy", report.outputs.size());
    if (std::error_code absent; std::filesystem::equivalent(path, request.input, absent)) {
      throw ArgumentError(
          fmt::format("{} is the input, and would be replaced. Choose another --output", path.string()));
    }
    report.outputs.push_back({path, output.shape});
  }
  make_folder(request.output);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].write(report.outputs[i].path);
  print_report(report, format);
  return Status::success;
}

Status execute(const InfoRequest& request, Format format) {
  const ModelInfo model = Model::inspect(request.model.path, request.model.options);
  note_warnings(model);
  print_report(model, format);
  return Status::success;
}

Status execute(const DoctorRequest& /*request*/, Format format) {
  print_report(DoctorReport{version(), devices()}, format);
  return Status::success;
}

Status try_to_run(const std::vector<std::string>& arguments) {
  try {
    const CommandLine line = parse_arguments(arguments);
    return std::visit([&](const auto& request) { return execute(request, line.format); }, line.request);
  } catch (const ArgumentError& error) {
    note(fmt::format("error: {}", error.what()));
    return Status::wrong_usage;
  } catch (const std::bad_alloc&) {
    note("error: out of host memory");
  } catch (const std::exception& error) {
    note(fmt::format("error: {}", error.what()));
  }
  return Status::failure;
}

}  // namespace

int run(const std::vector<std::string>& arguments) {
  return static_cast<int>(try_to_run(arguments));
}

Model load_model(const ModelChoice& choice) {
  Model model = Model::load(choice.path, choice.options);
  note_warnings(model.info());
  note(fmt::format("Running {} on {}", model.info().name, describe_device(model.info())));
  return model;
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem) throw OutputError(fmt::format("{}: cannot be made a folder: {}", folder.string(), problem.message()));
}

void print_report(const Report& report, Format format) {
  print(format == Format::json ? to_json(report) : to_text(report));
}

}  // namespace nightglass::cli
