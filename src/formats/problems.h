#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "nightglass/problem.h"

namespace nightglass {

/// Gathers what is wrong in a set of files, so that the user hears of it all at once.
class Problems {
 public:
  /// Cases with the same `kind` are counted together, unless it is empty.
  void add(Severity severity, std::string_view kind, std::string message) {
    add(Problem{severity, std::string(kind), 1, {std::move(message)}});
  }

  void add(std::vector<Problem> others) {
    for (Problem& problem : others) add(std::move(problem));
  }

  void add(Problems others) { add(std::move(others.all_)); }

  template <class... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) {
    add(Severity::error, "", fmt::format(format, std::forward<Args>(args)...));
  }

  template <class... Args>
  void warning(fmt::format_string<Args...> format, Args&&... args) {
    add(Severity::warning, "", fmt::format(format, std::forward<Args>(args)...));
  }

  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    add(Severity::note, "", fmt::format(format, std::forward<Args>(args)...));
  }

  /// Runs `step`, and keeps the InputError that it may throw as an error.
  template <class Step>
  void attempt(const Step& step) {
    try {
      step();
    } catch (const InputError& failure) {
      add(Severity::error, "", failure.what());
    }
  }

  bool has_errors() const { return std::ranges::count(all_, Severity::error, &Problem::severity) > 0; }

  /// Errors first, and otherwise in the order met.
  std::vector<Problem> sorted() const {
    std::vector<Problem> result = all_;
    std::ranges::stable_sort(result, std::greater(), &Problem::severity);
    return result;
  }

  /// If there is an error, throws an InputError with `heading` and then all the problems.
  void require_no_errors(std::string heading) const {
    if (!has_errors()) return;
    for (const Problem& problem : sorted()) heading.append("\n").append(problem.text());
    throw InputError(heading);
  }

 private:
  static constexpr std::size_t kMostMessages = 1000;

  void add(Problem problem) {
    const auto same = std::ranges::find_if(all_, [&](const Problem& known) {
      return known.kind == problem.kind && (!known.kind.empty() || known.messages == problem.messages);
    });
    if (same == all_.end()) return all_.push_back(std::move(problem));
    if (same->kind.empty()) return;
    same->count += problem.count;
    for (std::string& message : problem.messages) {
      if (same->messages.size() < kMostMessages) same->messages.push_back(std::move(message));
    }
  }

  std::vector<Problem> all_;
};

}  // namespace nightglass
