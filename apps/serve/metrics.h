#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <string>

#include "http_server.h"
#include "served_model.h"

namespace nightglass::serve {

/// For the server's thread alone. Labels come from the routes and never from a client, so their number is bounded.
class Metrics {
 public:
  void count(const Route& route, HttpStatus code, Seconds duration);

  /// In Prometheus's text format.
  std::string text(std::list<ServedModel>& models, const ServerStats& stats) const;

 private:
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                      0.25,  0.5,    1.0,   2.5,  5.0,   10.0, 30.0};

  struct Histogram {
    std::array<std::uint64_t, kBounds.size()> within{};
    std::uint64_t count = 0;
    double sum = 0;
  };

  // By their labels.
  std::map<std::string, std::uint64_t> requests_;
  std::map<std::string, Histogram> durations_;
};

}  // namespace nightglass::serve
