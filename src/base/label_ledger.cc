#include "base/label_ledger.h"

#include <fstream>
#include <iterator>

#include "base/checksum.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/output.h"

namespace nightglass {
namespace {

std::filesystem::path ledger_beside(const std::filesystem::path& labels) {
  return labels.parent_path() / ".nightglass-labels";
}

/// A line of another version matches nothing, so those labels count as a person's.
std::string ledger_line(const std::filesystem::path& labels, std::string_view text, std::string_view owner) {
  const std::string head = fmt::format("{}\n{}\n", labels.filename().string(), owner);
  return fmt::format("v1:{:016x}", checksum(std::as_bytes(std::span(text)), checksum(std::as_bytes(std::span(head)))));
}

}  // namespace

bool LabelLedger::write(const std::filesystem::path& path, std::string_view text, std::string_view owner) {
  if (const std::optional<std::string> earlier = read_if_present(path)) {
    if (earlier == text) return true;
    if (!is_listed(path, *earlier, owner)) return false;
    replace(path, text, owner);
    return true;
  }
  OutputFile file(path);
  file.append(text);
  add_to_list(path, text, owner);
  return file.commit_as_new(path);
}

void LabelLedger::replace(const std::filesystem::path& path, std::string_view text, std::string_view owner) {
  OutputFile file(path);
  file.append(text);
  add_to_list(path, text, owner);  // first, so that a killed process leaves no file that seems a person's
  file.commit();
}

bool LabelLedger::is_free(const std::filesystem::path& path, std::string_view owner) {
  const std::optional<std::string> earlier = read_if_present(path);
  return !earlier || is_listed(path, *earlier, owner);
}

bool LabelLedger::is_listed(const std::filesystem::path& path, std::string_view text, std::string_view owner) {
  const auto [list, is_new] = lists_.try_emplace(ledger_beside(path));
  if (is_new) {
    std::ifstream stream(list->first);
    list->second.insert(std::istream_iterator<std::string>(stream), {});
  }
  return list->second.contains(ledger_line(path, text, owner));
}

void LabelLedger::add_to_list(const std::filesystem::path& path, std::string_view text, std::string_view owner) {
  const std::string line = ledger_line(path, text, owner);
  const auto list = lists_.find(ledger_beside(path));
  if (list == lists_.end() || list->second.insert(line).second) append_to_log(ledger_beside(path), line + "\n");
}

}  // namespace nightglass
