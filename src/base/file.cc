#include "base/file.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/address.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/os_files.h"
#include "base/wrong_file_type.h"

namespace nightglass {
namespace {

std::string drain(const os::ReadOnlyFile& pipe, const std::string& name) {
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const std::size_t count = pipe.read_some(std::as_writable_bytes(std::span(chunk)), std::nullopt)) {
    if (bytes.size() + count > limits::kPipeBytes) {
      fail<InputError>("{}: gives more than {} bytes, which is the limit for a pipe. Save it as a file", name,
                       limits::kPipeBytes);
    }
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

}  // namespace

InputFile InputFile::open(const std::filesystem::path& path) {
  InputFile result;
  result.name_ = without_passwords(path.string());
  try {
    auto file = std::make_shared<const os::ReadOnlyFile>(path);
    if (const auto size = file->size()) {
      result.size_ = *size;
      result.file_ = std::move(file);
    } else {
      result = holding(result.name_, drain(*file, result.name_));
      result.is_pipe_ = true;
    }
  } catch (const std::system_error& error) {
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
    for (std::size_t done = 0; done < out.size();) {
      const std::size_t count = file_->read_some(out.subspan(done), offset + done);
      if (count == 0)
        fail<InputError>("{}: became shorter while it was read. Try again when nothing is writing to it", name_);
      done += count;
    }
  } catch (const std::system_error& error) {
    fail<InputError>("{}: cannot be read: {}", name_, error.code().message());
  }
}

std::string InputFile::slice(std::uint64_t offset, std::uint64_t most) const {
  std::string bytes(std::min(size_ - std::min(size_, offset), most), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::for_each_piece(FunctionRef<void(std::span<const std::byte>)> use) const {
  constexpr std::uint64_t kPieceBytes = 1 << 20;
  for (std::uint64_t offset = 0; offset < size_; offset += kPieceBytes) {
    const std::string piece = slice(offset, kPieceBytes);
    use(std::as_bytes(std::span(piece)));
  }
}

std::string InputFile::read_all(std::uint64_t limit) const {
  if (size_ > limit) fail<InputError>("{}: has {} bytes, and the limit for such a file is {}", name_, size_, limit);
  return head(size_);
}

void InputFile::reject_wrong_file_type(const std::string& expected) const {
  if (size_ == 0 && is_pipe_) {
    fail<InputError>(
        "{}: is a pipe or a device that gave nothing; expected {}. Check what feeds it. Training reads its files more "
        "than once, so save them first",
        name_, expected);
  }
  if (size_ == 0) fail<InputError>("{}: is empty (0 bytes); expected {}. Copy or download it again", name_, expected);
  if (const WrongFileType* wrong = find_wrong_file_type(head(kSignatureBytes))) {
    fail<InputError>("{}: is {} of {} bytes, not {}. {}", name_, wrong->what, size_, expected, wrong->remedy);
  }
}

std::optional<std::string> read_if_present(const std::filesystem::path& path) {
  constexpr std::uint64_t kMaxBytes = 1 << 30;
  if (!os::file_id(path)) return std::nullopt;
  return InputFile::open(path).read_all(kMaxBytes);
}

}  // namespace nightglass
