#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace nightglass {

/// A `[name]` line and the keys below it. An absent key reads as its default in formats/vocabulary.h. Numbers are read
/// as Darknet reads them, with a warning where that is not what they seem to say.
class Section {
 public:
  struct Entry {
    std::string key;
    std::string value;    ///< Without any blanks.
    std::string written;  ///< With its inner blanks, which a path needs.
    int line = 0;
    bool used = false;  ///< It has been read as a number, and warned of if need be.
  };

  struct Warning {
    int line = 0;
    std::string text;
  };

  Section(std::string file, std::string_view name, int line);

  /// Never an alias.
  std::string_view name() const { return name_; }
  int line() const { return line_; }
  const std::string& file() const { return file_; }
  const std::vector<Warning>& warnings() const { return warnings_; }

  /// The first of equal keys counts. Unknown keys are not kept.
  void add(Entry entry);
  /// Warns of unknown keys, which takes knowing all the others.
  void finish();

  /// For a cfg that is going to be written. `key` is one that Darknet knows here.
  void set(std::string_view key, std::string value);
  void erase(std::string_view key);
  const std::vector<Entry>& entries() const { return entries_; }

  /// Null if it is absent.
  const Entry* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  /// The section's own line if the key is absent.
  int line_of(std::string_view key) const;
  /// For a message: "classes=2 on line 75".
  std::string cite(std::string_view key) const;

  std::string_view text(std::string_view key) const;
  /// The position of the value in `words`. Throws InputError with the nearest of them.
  std::size_t choice(std::string_view key, std::span<const std::string_view> words) const;
  int integer(std::string_view key);
  /// Throws InputError outside the range.
  int integer(std::string_view key, int least, int most = kLargestInteger);
  bool flag(std::string_view key) { return integer(key) != 0; }
  float real(std::string_view key);
  std::vector<int> integers(std::string_view key);
  std::vector<float> reals(std::string_view key);

  void warn(int line, std::string text);
  /// Throws InputError with the file and the key's line.
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

  /// Leaves room to add two of them, or to negate one.
  static constexpr int kLargestInteger = 1'000'000'000;

 private:
  template <class Number>
  std::vector<Number> numbers(std::string_view key, bool is_list);

  std::string file_;
  std::string_view name_;
  int line_;
  std::vector<Entry> entries_;
  std::vector<Entry> unknown_;
  std::vector<Warning> warnings_;
};

struct Cfg {
  Section net;
  std::vector<Section> layers{};

  /// What has been noticed so far, by line, each with its place.
  std::vector<std::string> warnings() const;
};

/// Throws InputError with the file and the line.
Cfg read_cfg(const InputFile& file);

/// The text of a cfg file, without the comments and unknown keys of the one that was read.
std::string write_cfg(const Cfg& cfg);

/// Throws InputError with the cfg's first warnings after the message, since a misspelt key is often the real cause.
[[noreturn]] void fail_with_warnings(std::string message, const Cfg& cfg);

}  // namespace nightglass
