#include "base/file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>
#include <system_error>

#include "base/address.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/wrong_file_type.h"

namespace nightglass {
namespace {

constexpr std::size_t kHeadBytes = 512;
constexpr std::string_view kWebPage = "a web page (HTML)";
constexpr std::string_view kDownloadRaw = "Download the raw file, not the page that shows it";
constexpr std::array kWrongFileTypes{
    WrongFileType{"<!doctype", kWebPage, kDownloadRaw},
    WrongFileType{"<html", kWebPage, kDownloadRaw},
    WrongFileType{"<head", kWebPage, kDownloadRaw},
    WrongFileType{"<!--", kWebPage, kDownloadRaw},
    WrongFileType{"<?xml", "an XML document", "If it is a server's error message, download the file again"},
    WrongFileType{"404: not found", "a server's \"Not Found\" message", "Check the address and download it again"},
    WrongFileType{"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`, or download the file itself"},
    WrongFileType{"entry not found", "a server's \"Not Found\" message", "Check the address and download it again"},
    WrongFileType{"/annex/objects/", "a git-annex pointer", "Run `git annex get`"},
    WrongFileType{"pk\x03\x04", "a zip archive (as .pt, .xlsx and .docx files are)", "Unpack or convert it"},
    WrongFileType{"7z\xbc\xaf", "a 7-Zip archive", "Unpack it"},
    WrongFileType{"rar!\x1a", "a RAR archive", "Unpack it"},
    WrongFileType{"\x89hdf\r\n", "an HDF5 file (as Keras' .h5 files are)", "Find the model's files for Darknet"},
    WrongFileType{"\xd0\xcf\x11\xe0", "an Excel or Word document", "Save it as plain text"},
    WrongFileType{"\x1f\x8b\x08", "a gzip archive", "Unpack it"},
    WrongFileType{"%pdf-", "a PDF document", "Check the path"},
    WrongFileType{"{\\rtf", "a rich text document", "Save it as plain text"},
};

}  // namespace

const WrongFileType* find_wrong_file_type(std::string_view head) {
  std::string text(head.substr(0, kHeadBytes));
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  text.erase(0, text.find_first_not_of("\xef\xbb\xbf \t\r\n"));
  const auto* found =
      std::ranges::find_if(kWrongFileTypes, [&](const WrongFileType& one) { return text.starts_with(one.start); });
  return found == kWrongFileTypes.end() ? nullptr : found;
}

InputFile InputFile::open(const std::filesystem::path& path) {
  InputFile result;
  result.name_ = without_passwords(path.string());
  try {
    auto file = std::make_shared<const os::ReadOnlyFile>(path);
    if (const auto size = file->size()) {
      result.size_ = *size;
      result.file_ = std::move(file);
    } else {
      result = holding(result.name_, file->drain(limits::kPipeBytes));
      result.is_pipe_ = true;
    }
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) {
      fail<InputError>("{}: gives more than {} bytes, which is the limit for a pipe. Save it as a file", result.name_,
                       limits::kPipeBytes);
    }
    fail<InputError>("{}: cannot be read: {}", result.name_, error.code().message());
  }
  return result;
}

InputFile InputFile::holding(std::string name, std::string bytes) {
  auto held = std::make_shared<const std::string>(std::move(bytes));
  InputFile result = from_memory(std::move(name), std::as_bytes(std::span(*held)));
  result.drained_ = std::move(held);
  return result;
}

InputFile InputFile::snapshot(std::uint64_t limit) const {
  InputFile result = holding(name_, read_all(limit));
  result.is_pipe_ = is_pipe_;
  return result;
}

InputFile InputFile::from_memory(std::string name, std::span<const std::byte> bytes) {
  InputFile result;
  result.name_ = std::move(name);
  result.size_ = bytes.size();
  result.memory_ = bytes;
  return result;
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (offset > size_ || out.size() > size_ - offset) {
    fail<InputError>("{}: is cut short: it has {} bytes, and {} are needed", name_, size_, offset + out.size());
  }
  if (!file_) {
    std::ranges::copy(memory_.subspan(offset, out.size()), out.begin());
    return;
  }
  try {
    if (file_->read_at(offset, out) < out.size()) {
      fail<InputError>("{}: became shorter while it was read. Try again when nothing is writing to it", name_);
    }
  } catch (const std::system_error& error) {
    fail<InputError>("{}: cannot be read: {}", name_, error.code().message());
  }
}

std::string InputFile::read_all(std::uint64_t limit) const {
  if (size_ > limit) fail<InputError>("{}: has {} bytes, and the limit for such a file is {}", name_, size_, limit);
  std::string bytes(size_, '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::reject_wrong_file_type(const std::string& expected) const {
  if (size_ == 0 && is_pipe_) {
    fail<InputError>(
        "{}: is a pipe or a device that gave nothing; expected {}. Check what feeds it. Training reads its files more "
        "than once, so save them first",
        name_, expected);
  }
  if (size_ == 0) fail<InputError>("{}: is empty (0 bytes); expected {}. Copy or download it again", name_, expected);

  std::string head(std::min<std::uint64_t>(size_, kHeadBytes), '\0');
  read(0, std::as_writable_bytes(std::span(head)));
  if (const WrongFileType* wrong = find_wrong_file_type(head)) {
    fail<InputError>("{}: is {} of {} bytes, not {}. {}", name_, wrong->what, size_, expected, wrong->remedy);
  }
}

}  // namespace nightglass
