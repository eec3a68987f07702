#pragma once

// Trainer and train.

#include "arrays.h"
#include "records.h"

namespace nightglass::python {

/// `started` and `progress` are Python functions. Ctrl-C, or an exception from `progress`, first saves a checkpoint.
inline TrainResult train_with_callbacks(const Path& data, const Path& cfg, TrainOptions options, nb::handle started,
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
  options.checking = interruptible();
  options.started = [&](const TrainStart& run) { report(started, run.problems); };
  options.progress = [&](const TrainProgress& p) {
    return report(progress, p.iteration, p.loss, p.average_loss, p.learning_rate, p.score);
  };
  TrainResult result = without_gil([&] { return train(data, cfg, options); });
  if (interruption) std::rethrow_exception(interruption);
  return result;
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
  module.def("train", [](const Path& data, const Path& cfg, const TrainerOptions& trainer, const Path& out, bool resume,
                         bool overwrite, bool evaluate, int patience, const Path& samples, bool ignore_exif, bool tile,
                         const nb::callable& started, const nb::callable& progress) {
    TrainOptions options{trainer, out, resume, overwrite, evaluate, patience, samples, {ignore_exif}};
    options.tile = tile;
    const TrainResult r = train_with_callbacks(data, cfg, options, started, progress);
    return ToPython::record(static_cast<int>(r.ending), r.weights, r.iteration, r.average_loss, r.best_score,
                            r.best_weights);
  });
}

}  // namespace nightglass::python
