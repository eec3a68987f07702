#include "formats/file_kind.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/errors.h"
#include "base/wrong_file_type.h"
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
    Signature{kCalibrationMagic, FileKind::calibration},
};

FileKind kind_of(const InputFile& file) {
  std::string head = file.head(1024);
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
  constexpr std::array kNames{
      "a file",   "a cfg file",        "a weights file", "a names file",      "a list of images",
      "an image", "a NumPy .npy file", "a .data file",   "a calibration file"};
  return kNames[static_cast<std::size_t>(kind)];
}

void reject_other_kinds(const InputFile& file, FileKind expected) {
  const auto reject = [&](std::string_view what, std::string_view remedy) {
    fail<InputError>("{}: is {} of {} bytes, not {}. {}", file.name(), what, file.size(), describe(expected), remedy);
  };
  // An empty list or names file gets a message of its own.
  const bool may_be_empty = expected == FileKind::names || expected == FileKind::list;
  if (file.size() > 0 || !may_be_empty) file.reject_wrong_file_type(describe(expected));
  const FileKind kind = kind_of(file);
  if (kind == expected) return;
  if (kind != FileKind::unknown) reject(describe(kind), "Check the order of the arguments");
  const WrongFileType* model = find_foreign_model(file.name());
  if (model != nullptr && (expected == FileKind::cfg || expected == FileKind::weights))
    reject(model->what, model->remedy);
}

}  // namespace nightglass
