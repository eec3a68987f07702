#pragma once

#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include "nightglass/video.h"
#include "requests.h"

namespace nightglass::cli {

/// One image, video, camera or address.
struct Source {
  std::filesystem::path path{};
  InputKind kind = InputKind::other;
  bool embedded = false;         ///< The demo's own picture.
  std::exception_ptr failure{};  ///< An input that cannot be listed keeps its place, as a failure.
  std::filesystem::path drawn{};

  /// Without passwords.
  std::string name() const { return hide_passwords(path.string()); }
  bool is_image() const { return kind == InputKind::other; }
  /// It may never end, and does not wait for its turn.
  bool is_stream() const { return kind == InputKind::camera || kind == InputKind::address; }
  Image read(const ReadOptions& options) const;
};

/// What the command line's inputs stand for, in their order.
std::vector<Source> list_sources(const Inputs& inputs, const ModelChoice& model);

}  // namespace nightglass::cli
