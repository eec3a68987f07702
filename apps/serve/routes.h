#pragma once

#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "http_server.h"
#include "metrics.h"
#include "protocol.h"
#include "served_model.h"

namespace nightglass::serve {

/// Which request goes where, and who may ask. openapi.json describes the same for clients.
class Routes : public RequestHandler {
 public:
  /// `models` must outlive it.
  Routes(std::list<ServedModel>& models, std::optional<std::string> api_key);

  Route route(const Request& head, const ServerStats& stats) override;
  void answered(const Route& route, HttpStatus code, Seconds duration) override;
  void tick() override;

 private:
  bool route_open(const Request& head, const ServerStats& stats, Route& route) const;
  void authorize(const Request& head) const;
  void route_guarded(const Request& head, const ServerStats& stats, Route& route) const;
  void route_picture(const Request& head, std::string_view name, Route& route) const;
  void route_protocol(const Request& head, std::string_view rest, Route& route) const;
  [[noreturn]] void refuse_model(std::string_view name) const;

  std::list<ServedModel>& models_;
  std::vector<ProtocolModel> protocol_models_;
  std::optional<std::string> api_key_;
  Metrics metrics_;
};

}  // namespace nightglass::serve
