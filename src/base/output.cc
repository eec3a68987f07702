#include "base/output.h"

#include <algorithm>
#include <fstream>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/errors.h"
#include "base/per_process.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

struct InputRegistry {
  std::mutex mutex;
  std::vector<const ProtectedInputs*> all;
};

template <class Call>
auto writing(const fs::path& path, const Call& call) {
  try {
    return call();
  } catch (const std::system_error& error) {
    fail<OutputError>("{}: cannot be written: {}", path.string(), error.code().message());
  }
}

}  // namespace

ProtectedInputs::ProtectedInputs() {
  auto& registry = process_singleton<InputRegistry>();
  const std::lock_guard lock(registry.mutex);
  registry.all.push_back(this);
}

ProtectedInputs::ProtectedInputs(std::initializer_list<fs::path> paths) : ProtectedInputs() {
  for (const fs::path& path : paths) add(path);
}

ProtectedInputs::~ProtectedInputs() {
  auto& registry = process_singleton<InputRegistry>();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.all, this);
}

void ProtectedInputs::add(const fs::path& path) {
  const std::optional<os::FileId> file = os::file_id(path);
  const std::lock_guard lock(process_singleton<InputRegistry>().mutex);
  if (file) files_.insert(*file);
}

bool ProtectedInputs::contains(const fs::path& path) {
  const std::optional<os::FileId> file = os::file_id(path);
  auto& registry = process_singleton<InputRegistry>();
  const std::lock_guard lock(registry.mutex);
  return file && std::ranges::any_of(registry.all, [&](const auto* inputs) { return inputs->files_.contains(*file); });
}

void require_not_input(const fs::path& output) {
  if (!ProtectedInputs::contains(output)) return;
  fail<ArgumentError>("{} is an input, and would be replaced. Choose another output", output.string());
}

OutputFile::OutputFile(const fs::path& path)
    : path_(path), file_(writing(path, [&] {
        require_not_input(path);
        return os::NewFile(path);
      })) {}

void OutputFile::append(std::span<const std::byte> bytes) {
  writing(path_, [&] { file_.append(bytes); });
}

void OutputFile::commit(os::Durability durability) {
  require_not_input(path_);  // it may have become one meanwhile
  writing(path_, [&] { file_.replace(durability); });
}

bool OutputFile::commit_as_new(const fs::path& path) {
  return writing(path, [&] { return file_.take_name(path); });
}

void write_file(const fs::path& path, std::span<const std::byte> bytes, os::Durability durability) {
  OutputFile file(path);
  file.append(bytes);
  file.commit(durability);
}

void append_to_log(const fs::path& path, std::string_view text) {
  require_not_input(path);
  if (std::ofstream(path, std::ios::app | std::ios::binary) << text << std::flush) return;
  fail<OutputError>("{}: cannot be written: {}", path.string(), std::generic_category().message(errno));
}

void make_folder(const fs::path& folder) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (problem) fail<OutputError>("{}: cannot be made a folder: {}", folder.string(), problem.message());
}

}  // namespace nightglass
