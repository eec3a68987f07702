#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "nightglass/export.h"

namespace nightglass {

enum class Severity { note, warning, error };

/// "note", "warning" or "error".
NIGHTGLASS_API std::string severity_name(Severity severity);

/// Something wrong in the files, once or many times over.
struct NIGHTGLASS_API Problem {
  Severity severity = Severity::error;
  std::string kind{};  ///< What the cases share: "boxes of no size, skipped". Empty if it stands alone.
  std::size_t count = 0;
  std::vector<std::string> messages{};  ///< Of the first thousand cases, each with its file and line.

  /// For people: the severity, the count, and the first few messages. It may have several lines.
  std::string text() const;
};

}  // namespace nightglass
