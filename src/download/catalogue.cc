#include "download/catalogue.h"

#include <algorithm>
#include <span>

#include "base/address.h"
#include "base/errors.h"
#include "base/file.h"
#include "formats/text.h"

namespace nightglass {
namespace embedded {
std::span<const std::byte> published_models();
}

namespace download {
namespace {

constexpr std::string_view kUnknown = "-";

/// Names become folders and files in the cache, and must stay inside it.
std::string plain_name(std::string_view name, const std::string& place) {
  if (name.empty() || name.starts_with('.') || name.find_first_of("/\\:") != name.npos) {
    fail<InputError>("{}: {} is no plain name; expected one like yolov4-tiny.weights", place, excerpt(name));
  }
  return std::string(name);
}

std::optional<std::uint64_t> parse_size(std::string_view text, const std::string& place) {
  if (text == kUnknown) return std::nullopt;
  const std::uint64_t bytes = parse_number<std::uint64_t>(text).value_or(0);
  if (bytes == 0) {
    fail<InputError>("{}: the size is {}; expected a number of bytes, or -", place, excerpt(without_passwords(text)));
  }
  return bytes;
}

void parse_checksum(std::string_view text, const std::string& place, RemoteFile& file) {
  if (text == kUnknown) return;
  const std::size_t colon = std::min(text.find(':'), text.size() - 1);
  file.algorithm = lower_case(text.substr(0, colon));
  file.checksum = lower_case(text.substr(colon + 1));
  const auto is = [&](std::string_view algorithm, std::size_t digits) {
    return file.algorithm == algorithm && file.checksum.size() == digits;
  };
  if (!(is("sha256", 64) || is("sha1", 40) || is("md5", 32)) ||
      file.checksum.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail<InputError>("{}: the checksum is {}; expected sha256:, sha1: or md5: with its hexadecimal digits, or -", place,
                     excerpt(without_passwords(text)));
  }
}

RemoteFile parse_file(std::span<const std::string_view> fields, const std::string& place) {
  RemoteFile file{.bytes = parse_size(fields[0], place), .addresses = {fields.begin() + 2, fields.end()}};
  parse_checksum(fields[1], place, file);
  for (const std::string& address : file.addresses) {
    if (!is_address(address)) fail<InputError>("{}: an address lacks its start, such as https://", place);
  }
  const std::string_view path = fields[2].substr(0, fields[2].find('?'));
  file.name = plain_name(path.substr(path.rfind('/') + 1), place);
  return file;
}

std::vector<Entry> parse(const InputFile& text) {
  std::vector<Entry> entries;
  for_each_line(text, "a list of models", [&](const TextLine& line) {
    const std::string place = fmt::format("{}:{}", text.name(), line.number);
    if (line.text.empty() || line.text.starts_with('#')) return;
    const std::string spaced = replace_all(line.text, "\t", " ");
    std::vector<std::string_view> fields = split(spaced, ' ');
    std::erase(fields, "");
    if (fields.size() < 4) {
      fail<InputError>("{}: has {} of the 4 fields in NAME BYTES CHECKSUM ADDRESS", place, fields.size());
    }
    const std::string name = plain_name(without_passwords(fields[0]), place);
    auto entry = std::ranges::find(entries, name, &Entry::name);
    if (entry == entries.end()) entry = entries.insert(entry, {name});

    RemoteFile file = parse_file(std::span(fields).subspan(1), place);
    const std::string extension = lower_case(std::filesystem::path(file.name).extension().string());
    const bool is_names = extension == ".names" || extension == ".txt";
    std::optional<RemoteFile>& role = extension == ".cfg" ? entry->cfg : (is_names ? entry->names : entry->weights);
    if (role) fail<InputError>("{}: {} has {} already, and cannot have {} too", place, name, role->name, file.name);
    role = std::move(file);
  });
  return entries;
}

}  // namespace

std::vector<Entry> read_catalogue() {
  std::vector<Entry> entries;
  if (const auto own = os::environment("NIGHTGLASS_MODELS")) entries = parse(InputFile::open(*own));
  for (Entry& entry : parse(InputFile::from_memory("published.txt", embedded::published_models()))) {
    if (std::ranges::count(entries, entry.name, &Entry::name) == 0) entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace download
}  // namespace nightglass
