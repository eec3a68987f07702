#include "support/files.h"

#include <cstdlib>
#include <random>

#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"

namespace nightglass::test {
namespace {

std::filesystem::path setting(const char* variable, const char* built_in) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): tests set no variables
  return value != nullptr ? value : built_in;
}

}  // namespace

std::filesystem::path data_path(const std::filesystem::path& relative) {
  return setting("NIGHTGLASS_TEST_DATA", NIGHTGLASS_TEST_DATA) / relative;
}

std::filesystem::path shared_path(const std::filesystem::path& relative) {
  return setting("NIGHTGLASS_SHARED", NIGHTGLASS_SHARED) / relative;
}

std::string read_text(const std::filesystem::path& path) {
  return InputFile::open(path).read_all(limits::kTextFileBytes);
}

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / ("nightglass-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directories(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& relative, std::string_view bytes) const {
  auto file = path_ / relative;
  std::filesystem::create_directories(file.parent_path());
  write_file(file, std::as_bytes(std::span(bytes)));
  return file;
}

}  // namespace nightglass::test
