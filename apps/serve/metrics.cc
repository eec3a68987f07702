#include "metrics.h"

#include "base/os_program.h"

namespace nightglass::serve {
namespace {

/// A model's name has no control characters, and then a label is quoted as JSON is.
std::string model_label(const std::string& name) {
  return "model=" + dump(name);
}

/// Writes one metric after the other.
class PrometheusWriter {
 public:
  void begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = fmt::format("nightglass_{}", name);
    text += fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name_, type, help);
  }

  template <class Number>
  void add(Number value, const std::string& labels = "", std::string_view suffix = "") {
    text += fmt::format("{}{}{} {}\n", name_, suffix, labels.empty() ? "" : "{" + labels + "}", value);
  }

  std::string text;

 private:
  std::string name_;
};

}  // namespace

void Metrics::count(const Route& route, HttpStatus code, Seconds duration) {
  const std::string labels = fmt::format("endpoint=\"{}\",{}", route.endpoint, model_label(route.model));
  ++requests_[fmt::format("{},code=\"{}\"", labels, static_cast<int>(code))];
  if (code != HttpStatus::ok || route.queue == nullptr) return;
  Histogram& histogram = durations_[labels];
  for (std::size_t i = 0; i < kBounds.size(); ++i) histogram.within[i] += duration.count() <= kBounds[i] ? 1 : 0;
  ++histogram.count;
  histogram.sum += duration.count();
}

std::string Metrics::text(std::list<ServedModel>& models, const ServerStats& stats) const {
  PrometheusWriter out;
  out.begin("requests_total", "counter", "Requests that were answered.");
  for (const auto& [labels, count] : requests_) out.add(count, labels);
  out.begin("request_duration_seconds", "histogram", "From the end of a request to its results, with the queue.");
  for (const auto& [labels, histogram] : durations_) {
    for (std::size_t i = 0; i < kBounds.size(); ++i) {
      out.add(histogram.within[i], fmt::format("{},le=\"{}\"", labels, kBounds[i]), "_bucket");
    }
    out.add(histogram.count, labels + ",le=\"+Inf\"", "_bucket");
    out.add(histogram.sum, labels, "_sum");
    out.add(histogram.count, labels, "_count");
  }

  out.begin("model_info", "gauge", "Where each model runs.");
  for (const ServedModel& model : models) {
    out.add(1, fmt::format(R"({},device="{}",precision="{}")", model_label(model.name()), model.info().device,
                           model.info().precision));
  }
  out.begin("images_total", "counter", "Images that went through the network.");
  for (const ServedModel& model : models) out.add(model.images_done(), model_label(model.name()));
  out.begin("requests_running", "gauge", "Requests that a worker has.");
  for (ServedModel& model : models) out.add(model.queue().tasks.load().running, model_label(model.name()));
  out.begin("requests_queued", "gauge", "Requests that wait for a worker.");
  for (ServedModel& model : models) out.add(model.queue().tasks.load().waiting, model_label(model.name()));

  out.begin("requests_unfinished_total", "counter", "Requests whose connection ended before the answer was through.");
  out.add(stats.unfinished);
  out.begin("connections", "gauge", "Open connections.");
  out.add(stats.connections);
  out.begin("buffered_bytes", "gauge", "Bodies of requests and answers that are held.");
  out.add(stats.buffered_bytes.load());
  out.begin("peak_resident_bytes", "gauge", "The most memory that the process has held.");
  out.add(os::peak_resident_bytes());
  return std::move(out.text);
}

}  // namespace nightglass::serve
