#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace nightglass::test {

/// A path in tests/data. The variable NIGHTGLASS_TEST_DATA moves it.
std::filesystem::path data_path(const std::filesystem::path& relative);
/// A path in the folder of other people's models and photos, which may be absent. NIGHTGLASS_SHARED moves it.
std::filesystem::path shared_path(const std::filesystem::path& relative);

std::string read_text(const std::filesystem::path& path);

/// An empty folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  /// Makes the folders on the way, and returns the file's path.
  std::filesystem::path write(const std::filesystem::path& relative, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

/// Makes a folder the working one while it lives.
class WorkingFolder {
 public:
  explicit WorkingFolder(const std::filesystem::path& path) { std::filesystem::current_path(path); }
  ~WorkingFolder() {
    std::error_code ignored;
    std::filesystem::current_path(before_, ignored);
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
};

/// The message of the `E` that `action` throws, or a text that says there was none.
template <class E, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace nightglass::test

#define SKIP_WITHOUT_SHARED()                                                       \
  if (!std::filesystem::exists(::nightglass::test::shared_path("reference/zoo"))) { \
    GTEST_SKIP() << "needs the folder that NIGHTGLASS_SHARED names";                \
  }
