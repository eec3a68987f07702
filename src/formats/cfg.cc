#include "formats/cfg.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/file_kind.h"
#include "formats/text.h"
#include "formats/vocabulary.h"

namespace nightglass {
namespace {

/// More than this in one section, or one file, would bury the first.
constexpr std::size_t kMostWarnings = 50;

template <class Number>
struct Leading {
  Number value = 0;
  bool plain = false;  ///< What was dropped, such as a unit or ".0", does not change the meaning.
  bool in_range = true;
};

template <class Number>
constexpr Number kLargest = std::is_integral_v<Number> ? Section::kLargestInteger : std::numeric_limits<Number>::max();

template <class Number>
Leading<Number> leading_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Leading<Number> result;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), result.value);
  const std::string_view rest = text.substr(end - text.data());
  // Three zeros may be thousands, and other letters may be a factor, as in 6k, or a slip, as in 8O.
  const bool zero_fraction =
      rest.find_first_not_of("0.,") == rest.npos && !rest.ends_with(".000") && !rest.ends_with(",000");
  result.plain = problem == std::errc() && (zero_fraction || rest == "px" || rest == "f" || rest.starts_with("//"));
  result.in_range =
      problem != std::errc::result_out_of_range && std::abs(static_cast<double>(result.value)) <= kLargest<Number>;
  return result;
}

std::string_view without_comment(std::string_view line) {
  line = line.substr(0, line.find('#'));
  // Between digits a semicolon is a mistaken comma, which deserves a warning and must stay to get one.
  const std::size_t semicolon = line.find(';');
  const bool in_list = semicolon != line.npos && semicolon > 0 && is_digit(line[semicolon - 1]) &&
                       trim(line.substr(semicolon + 1)).find_first_of("-0123456789") == 0;
  return trim(in_list ? line : line.substr(0, semicolon));
}

std::string without_blanks(std::string_view text) {
  std::string result = with_plain_signs(text);
  std::erase_if(result, [](char c) { return c == ' ' || c == '\t'; });
  return result;
}

Section::Entry parse_entry(std::string_view text, int line) {
  const std::size_t equals = text.find('=');
  const std::string_view written = equals == text.npos ? "" : unquote(trim(text.substr(equals + 1)));
  return {without_blanks(text.substr(0, equals)), without_blanks(written), std::string(written), line};
}

Section parse_header(const std::string& file, std::string_view text, int line) {
  const std::string header = without_blanks(text);
  const std::string name = header.substr(1, header.find(']') - 1);
  if (vocabulary::is_unsupported_section(name)) {
    fail<InputError>("{}:{}: [{}] layers are not supported. docs/files.md lists those that are", file, line, name);
  }
  const auto usual_name = vocabulary::section(name);
  if (!usual_name) {
    fail<InputError>("{}:{}: unknown section {}; the nearest known one is [{}]", file, line, excerpt(header),
                     nearest_word(name, vocabulary::sections()).word);
  }
  if (header.size() != name.size() + 2) {
    fail<InputError>("{}:{}: found {}; expected [{}] on a line of its own", file, line, excerpt(text), name);
  }
  return {file, *usual_name, line};
}

[[noreturn]] void fail_without_sections(const InputFile& file, const std::vector<Section::Warning>& stray) {
  if (stray.empty()) fail<InputError>("{}: has only blanks and comments; expected [net] and layers", file.name());
  const bool is_data = std::ranges::any_of(stray, [](const Section::Warning& line) {
    const std::string key = parse_entry(line.text, 0).key;
    return key == "train" || key == "valid" || key == "names";
  });
  fail<InputError>("{}:{}: found {}; expected [net], with which a cfg file starts. {}Check the order of the arguments",
                   file.name(), stray[0].line, excerpt(stray[0].text), is_data ? "This is a .data file. " : "");
}

}  // namespace

Section::Section(std::string file, std::string_view name, int line)
    : file_(std::move(file)), name_(name), line_(line) {}

void Section::add(Entry entry) {
  if (entry.value.empty()) {
    warn(entry.line, fmt::format("{} has no value and is ignored; expected key=value", excerpt(entry.key)));
  } else if (!vocabulary::default_value(name_, entry.key)) {
    if (unknown_.size() < kMostWarnings) unknown_.push_back(std::move(entry));
  } else if (const Entry* first = find(entry.key)) {
    warn(entry.line, fmt::format("{}={} on line {} is ignored, because {} comes first. Remove one of them", entry.key,
                                 entry.value, entry.line, cite(first->key)));
  } else {
    if (entry.key == "activation") entry.value = vocabulary::usual_activation(entry.value);
    entries_.push_back(std::move(entry));
  }
}

void Section::finish() {
  for (const Entry& entry : unknown_) {
    const auto [key, close] = nearest_word(entry.key, vocabulary::keys(name_));
    // Forks and tools keep settings of their own in [net].
    if (!close && name_ == "net") continue;
    std::string message = fmt::format("unknown key {} in [{}] is ignored", excerpt(entry.key), name_);
    if (close && has(key)) {
      message += fmt::format("; {} is in use", cite(key));
    } else if (close) {
      message +=
          fmt::format(". Did you mean {}? Its default{}{} is in use", key, text(key).empty() ? "" : " of ", text(key));
    }
    warn(entry.line, std::move(message));
  }
  unknown_.clear();
}

void Section::set(std::string_view key, std::string value) {
  auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) entry = entries_.insert(entry, {std::string(key), "", "", line_});
  entry->written = entry->value = std::move(value);
}

void Section::erase(std::string_view key) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.key == key; });
}

const Section::Entry* Section::find(std::string_view key) const {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found == entries_.end() ? nullptr : &*found;
}

int Section::line_of(std::string_view key) const {
  const Entry* entry = find(key);
  return entry != nullptr ? entry->line : line_;
}

std::string Section::cite(std::string_view key) const {
  if (has(key)) return fmt::format("{}={} on line {}", key, text(key), line_of(key));
  return fmt::format("{}={} (the default for [{}] on line {})", key, text(key), name_, line_);
}

std::string_view Section::text(std::string_view key) const {
  const Entry* entry = find(key);
  return entry != nullptr ? std::string_view(entry->value) : vocabulary::default_value(name_, key).value_or("");
}

std::size_t Section::choice(std::string_view key, std::span<const std::string_view> words) const {
  const auto found = std::ranges::find(words, text(key));
  if (found == words.end()) {
    const auto [nearest, close] = nearest_word(text(key), words);
    reject(key, fmt::format("unknown {} {}; {}", key, excerpt(text(key)),
                            close ? fmt::format("the nearest known one is {}", nearest)
                                  : fmt::format("expected one of {}", join(words, ", "))));
  }
  return found - words.begin();
}

template <class Number>
std::vector<Number> Section::numbers(std::string_view key, bool is_list) {
  const std::string_view value = text(key);
  if (is_list && value.empty()) return {};
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  bool warned = entry == entries_.end() || std::exchange(entry->used, true);

  std::vector<Number> result;
  for (const std::string_view item : is_list ? split(value, ',') : std::vector{value}) {
    const Leading<Number> number = leading_number<Number>(item);
    if (!number.in_range) {
      reject(key, fmt::format("{} is {}; expected a number from -{} to {}", key, excerpt(item), kLargest<Number>,
                              kLargest<Number>));
    }
    result.push_back(number.value);
    if (number.plain || std::exchange(warned, true)) continue;
    const char* expected = std::is_integral_v<Number> ? "a whole number" : "a number such as 1.5";
    warn(entry->line,
         fmt::format("{} in {} is read as {}, as in Darknet; expected {}",
                     item.empty() ? "the gap beside a comma" : excerpt(item), key, number.value, expected));
  }
  return result;
}

int Section::integer(std::string_view key) {
  return numbers<int>(key, false).front();
}

int Section::integer(std::string_view key, int least, int most) {
  const int value = integer(key);
  if (value < least || value > most) {
    std::string expected = fmt::format("{} to {}", least, most);
    if (most == kLargestInteger) expected = fmt::format("at least {}", least);
    if (most == least) expected = std::to_string(least);
    reject(key, has(key) ? fmt::format("found {}={}; expected {}", key, value, expected)
                         : fmt::format("[{}] has no {}; expected {}", name_, key, expected));
  }
  return value;
}

float Section::real(std::string_view key) {
  return numbers<float>(key, false).front();
}

std::vector<int> Section::integers(std::string_view key) {
  return numbers<int>(key, true);
}

std::vector<float> Section::reals(std::string_view key) {
  return numbers<float>(key, true);
}

void Section::warn(int line, std::string text) {
  if (warnings_.size() <= kMostWarnings) warnings_.push_back({line, std::move(text)});
}

void Section::reject(std::string_view key, std::string_view problem) const {
  fail<InputError>("{}:{}: {}", file_, line_of(key), problem);
}

std::vector<std::string> Cfg::warnings() const {
  std::vector<Section::Warning> all = net.warnings();
  for (const Section& layer : layers) all.insert(all.end(), layer.warnings().begin(), layer.warnings().end());
  std::ranges::sort(all, {}, [](const Section::Warning& warning) { return std::tie(warning.line, warning.text); });
  std::vector<std::string> messages;
  for (const auto& [line, text] : all) {
    const bool too_many = messages.size() == kMostWarnings;
    messages.push_back(fmt::format("{}:{}: {}", net.file(), line, too_many ? "further warnings are left out" : text));
    if (too_many) break;
  }
  return messages;
}

Cfg read_cfg(const InputFile& file) {
  reject_other_kinds(file, FileKind::cfg);
  std::optional<Cfg> cfg;
  std::vector<Section::Warning> stray;  // lines before the first section
  for_each_line(file, describe(FileKind::cfg), [&](const TextLine& whole) {
    const int line = whole.number;
    const std::string_view text = without_comment(whole.text);
    if (text.empty()) return;
    if (!text.starts_with('[')) {
      if (cfg) (cfg->layers.empty() ? cfg->net : cfg->layers.back()).add(parse_entry(text, line));
      if (!cfg && stray.size() < kMostWarnings) stray.push_back({line, std::string(text)});
      return;
    }
    Section section = parse_header(file.name(), text, line);
    if (!cfg) {
      if (section.name() != "net") section.reject("", fmt::format("found [{}]; expected [net] first", section.name()));
      cfg.emplace(Cfg{std::move(section)});
    } else if (section.name() == "net") {
      section.reject("", fmt::format("found a second [net], after that on line {}; expected a layer", cfg->net.line()));
    } else if (cfg->layers.size() == limits::kLayers) {
      section.reject("", fmt::format("there are more than {} layers, which is the limit", limits::kLayers));
    } else {
      cfg->layers.push_back(std::move(section));
    }
  });
  if (!cfg) fail_without_sections(file, stray);
  for (const auto& [at, text] : stray) cfg->net.warn(at, excerpt(text) + " stands before [net] and is ignored");
  cfg->net.finish();
  for (Section& layer : cfg->layers) layer.finish();
  return std::move(*cfg);
}

std::string write_cfg(const Cfg& cfg) {
  std::string text;
  const auto write = [&](const Section& section) {
    text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", section.name());
    for (const Section::Entry& entry : section.entries()) text += fmt::format("{}={}\n", entry.key, entry.value);
  };
  write(cfg.net);
  std::ranges::for_each(cfg.layers, write);
  return text;
}

void fail_with_warnings(std::string message, const Cfg& cfg) {
  std::vector<std::string> warnings = cfg.warnings();
  warnings.resize(std::min<std::size_t>(warnings.size(), 5));
  if (!warnings.empty()) message += "\nThe cause may be here:\n  " + join(warnings, "\n  ");
  throw InputError(message);
}

}  // namespace nightglass
