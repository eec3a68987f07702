#pragma once

// Trainer and train. Results go as tuples, in the order of the fields in _training.py.

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "arrays.h"
#include "datasets.h"
#include "nightglass/ranks.h"
#include "nightglass/train.h"

namespace nightglass::python {

/// Between a run on a thread of its own and the Python thread that watches it.
class TrainingWatch {
 public:
  void stop() { stop_ = true; }

  void attach(TrainOptions& options) {
    options.checking = [this](std::size_t /*done*/, std::size_t /*total*/) {
      if (stop_) throw Error("training was stopped before it began");
    };
    // Under mpirun, rank 0 alone is heard.
    options.progress = [this](const TrainProgress& /*progress*/) { return !stop_; };
    if (launched_rank() > 0) return;
    options.started = [this](const TrainStart& run) {
      const std::lock_guard lock(mutex_);
      problems_ = run.problems;
    };
    options.progress = [this](const TrainProgress& progress) {
      const std::lock_guard lock(mutex_);
      iterations_.push_back(progress);
      return !stop_;
    };
  }

  /// The problems and the iterations since the last call.
  nb::object take() {
    const auto [problems, iterations] = [this] {
      const std::lock_guard lock(mutex_);
      return std::pair(std::exchange(problems_, {}), std::exchange(iterations_, {}));
    }();
    nb::list rows;
    for (const TrainProgress& p : iterations)
      rows.append(ToPython::record(p.iteration, p.loss, p.average_loss, p.learning_rate, p.score));
    return nb::make_tuple(ToPython::of(problems), rows);
  }

 private:
  std::atomic<bool> stop_ = false;
  std::mutex mutex_;
  std::vector<Problem> problems_;
  std::vector<TrainProgress> iterations_;
};

inline void bind_training(nb::module_& module) {
  using namespace nb::literals;
  using Path = std::filesystem::path;
  using Row = std::tuple<int, float, float, float, float>;

  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(
          "__init__",
          [](TrainerOptions* self, const Path& weights, const std::string& device, const std::string& precision,
             int threads, std::optional<std::pair<int, int>> size, std::optional<std::size_t> memory_limit,
             std::uint64_t seed, bool clear, std::optional<int> iterations) {
            new (self) TrainerOptions{weights, device, precision, threads, {}, memory_limit, seed, clear, iterations};
            if (size) self->size = Size{size->first, size->second};
          },
          "weights"_a, "device"_a, "precision"_a, "threads"_a, "size"_a.none(), "memory_limit"_a.none(), "seed"_a,
          "clear"_a, "iterations"_a.none());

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

  nb::class_<TrainingWatch>(module, "TrainingWatch")
      .def(nb::init<>())
      .def("stop", &TrainingWatch::stop)
      .def("take", &TrainingWatch::take);

  module.def("launched_rank", [] { return without_gil([] { return launched_rank(); }); });
  module.def("train", [](const Path& data, const Path& cfg, const TrainerOptions& trainer, const Path& out, bool resume,
                         bool overwrite, bool evaluate, int patience, const Path& samples, bool ignore_exif,
                         TrainingWatch& watch) {
    TrainOptions options{trainer, out, resume, overwrite, evaluate, patience, samples, {ignore_exif}};
    watch.attach(options);
    const TrainResult r = without_gil([&] { return train(data, cfg, options); });
    return ToPython::record(static_cast<int>(r.ending), r.weights.string(), r.iteration, r.average_loss, r.best_score,
                            r.best_weights.string());
  });
}

}  // namespace nightglass::python
