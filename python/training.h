#pragma once

// Trainer, train and prepare.

#include "arrays.h"
#include "pull.h"
#include "records.h"

namespace nightglass::python {

inline TrainOptions interruptibly(TrainOptions options) {
  options.checking = interruptible();
  options.pull = pull_options("", Py_None);
  return options;
}

/// `started` and `progress` are Python functions. Ctrl-C, or an exception from `progress`, first saves a checkpoint.
template <class Data>
nb::object train_with_callbacks(const Data& data, const Path& model, const TrainOptions& given, nb::handle started,
                                nb::handle progress) {
  std::exception_ptr interruption;
  const auto report = [&](nb::handle function, const auto&... fields) {
    try {
      if (!interruption) with_gil([&] { call(function, ToPython::record(fields...)); });
    } catch (const nb::python_error&) {
      interruption = std::current_exception();
    }
    return !interruption;
  };
  TrainOptions options = interruptibly(given);
  options.started = [&](const TrainStart& run) { report(started, run.problems); };
  options.progress = [&](const TrainProgress& p) {
    return report(progress, p.iteration, p.loss, p.average_loss, p.learning_rate, p.score, p.iterations);
  };
  const TrainResult r = without_gil([&] { return train(data, model, options); });
  if (interruption) std::rethrow_exception(interruption);
  return ToPython::record(static_cast<int>(r.ending), r.weights, r.iteration, r.average_loss, r.best_score,
                          r.best_weights, r.folder, r.report);
}

template <class Data>
nb::object prepare_files(const Data& data, const Path& model, const TrainOptions& given) {
  const TrainOptions options = interruptibly(given);
  const PreparedRun r = without_gil([&] { return prepare(data, model, options); });
  return ToPython::record(r.folder, r.data, r.cfg, r.names, r.weights, r.size.width, r.size.height, r.batch,
                          r.iterations, r.problems);
}

inline void bind_training(nb::module_& module) {
  using Row = std::tuple<int, float, float, float, float>;

  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<Path, std::string, std::string, int, std::optional<Size>, std::optional<std::size_t>, std::uint64_t,
                    bool, std::optional<int>>());

  nb::class_<Trainer>(module, "Trainer")
      .def("__init__", [](Trainer* self, const Path& cfg,
                          const TrainerOptions& options) { without_gil([&] { new (self) Trainer(cfg, options); }); })
      .def("info",
           [](const Trainer& self) {
             const TrainerInfo& i = self.info();
             return ToPython::record(i.device, i.precision, i.input, i.detector, i.classes, i.batch, i.subdivisions,
                                     i.iterations, i.bytes, i.loaded_layers, i.warnings, i.ranks, i.exchange);
           })
      .def("iteration", &Trainer::iteration)
      .def("learning_rate", &Trainer::learning_rate)
      .def("save", [](Trainer& self, const Path& path) { without_gil([&] { self.save(path); }); })
      .def("step", [](Trainer& self, const Contiguous<float>& images, const std::vector<std::vector<Row>>& rows) {
        std::vector<std::vector<Truth>> truths(rows.size());
        for (std::size_t i = 0; i < rows.size(); ++i) {
          for (const auto& [class_id, x, y, width, height] : rows[i])
            truths[i].push_back({class_id, {x, y, width, height}});
        }
        return without_gil([&] { return self.step(tensor_view(images), truths); });
      });

  module.def("launched_rank", [] { return without_gil([] { return launched_rank(); }); });
  nb::class_<TrainOptions>(module, "TrainOptions")
      .def("__init__",
           [](TrainOptions* self, const TrainerOptions& trainer, const Path& out, bool overwrite, bool ignore_exif,
              bool tile, int batch, const Path& names, bool resume, bool evaluate, int patience, const Path& samples) {
             new (self) TrainOptions{.trainer = trainer,
                                     .out = out,
                                     .resume = resume,
                                     .overwrite = overwrite,
                                     .evaluate = evaluate,
                                     .patience = patience,
                                     .samples = samples,
                                     .read = {ignore_exif},
                                     .tile = tile,
                                     .batch = batch,
                                     .names = names};
           });
  module.def("train", &train_with_callbacks<Dataset>);
  module.def("train", &train_with_callbacks<Path>);
  module.def("prepare", &prepare_files<Dataset>);
  module.def("prepare", &prepare_files<Path>);
}

}  // namespace nightglass::python
