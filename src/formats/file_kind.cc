#include "formats/file_kind.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/errors.h"
#include "formats/text.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  FileKind kind;
};

constexpr std::array kSignatures{
    Signature{"\0\0\0\0\1\0\0\0"sv, FileKind::weights},
    Signature{"\0\0\0\0\2\0\0\0"sv, FileKind::weights},
    Signature{"\xFF\xD8\xFF", FileKind::image},
    Signature{"\x89PNG", FileKind::image},
    Signature{"II*\0"sv, FileKind::image},
    Signature{"MM\0*"sv, FileKind::image},
    Signature{"\x93NUMPY", FileKind::array},
};

FileKind kind_of(const InputFile& file) {
  std::string head(std::min<std::uint64_t>(file.size(), 1024), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));
  for (const Signature& signature : kSignatures) {
    if (head.starts_with(signature.start)) return signature.kind;
  }
  // On a line of its own, since a path may have it too.
  std::ranges::replace(head, '\r', '\n');
  const auto is_net = [](std::string_view line) { return trim(line) == "[net]" || trim(line) == "[network]"; };
  return std::ranges::any_of(split(head, '\n'), is_net) ? FileKind::cfg : FileKind::unknown;
}

}  // namespace

std::string describe(FileKind kind) {
  constexpr std::array kNames{"a file",           "a cfg file", "a weights file",    "a names file",
                              "a list of images", "an image",   "a NumPy .npy file", "a .data file"};
  return kNames[static_cast<std::size_t>(kind)];
}

void reject_other_kinds(const InputFile& file, FileKind expected) {
  if (const FileKind kind = kind_of(file); kind != FileKind::unknown && kind != expected) {
    fail<InputError>("{}: is {} of {} bytes, not {}. Check the order of the arguments", file.name(), describe(kind),
                     file.size(), describe(expected));
  }
}

}  // namespace nightglass
