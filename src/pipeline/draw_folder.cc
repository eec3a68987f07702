#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/errors.h"
#include "base/output.h"
#include "base/strings.h"
#include "media/drawn_mark.h"
#include "media/image_file.h"
#include "nightglass/inputs.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// The input's own name, if that format can be written.
fs::path first_name_for(const Input& input) {
  // No part of an address is used, since any may be a secret. Matroska stays playable if the process is killed.
  if (input.is_stream()) return input.kind == InputKind::camera ? "camera.mkv" : "stream.mkv";
  const std::string stem = input.path.stem().empty() ? "image" : input.path.stem().string();
  const std::string own = input.path.extension().string();
  const auto own_or = [&](std::initializer_list<std::string_view> writable, const char* other) {
    return stem + (std::ranges::count(writable, lower_case(own)) > 0 ? own : other);
  };
  return input.is_image() ? own_or({".jpg", ".jpeg", ".png", ".webp", ".ppm"}, ".png")
                          : own_or({".mp4", ".mov", ".mkv", ".webm", ".avi"}, ".mp4");
}

/// A link that leads nowhere has its name too.
bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Keeps other processes off a name that has no file yet.
class NameReservation {
 public:
  explicit NameReservation(const fs::path& name)
      : path_(name.parent_path() / ("." + name.filename().string() + ".lock")) {
    try {
      if (!lock_.emplace(path_).try_lock()) lock_.reset();
    } catch (const std::system_error& error) {
      fail<OutputError>("{}: cannot be written: {}", name.string(), error.code().message());
    }
  }
  NameReservation(const NameReservation&) = delete;
  NameReservation& operator=(const NameReservation&) = delete;
  ~NameReservation() {
    std::error_code ignored;
    if (!lock_) return;
    lock_.reset();
    fs::remove(path_, ignored);
  }

  bool is_held() const { return lock_.has_value(); }

 private:
  fs::path path_;
  std::optional<os::FileLock> lock_;
};

}  // namespace

class DrawFolder::State {
 public:
  /// Names are chosen here, in the order of the inputs, so that they do not depend on which thread is first.
  State(fs::path folder, std::span<const Input> inputs)
      : folder_(std::move(folder)), inputs_(inputs.begin(), inputs.end()) {
    make_folder(folder_);
    for (const Input& input : inputs_) protected_.add(input.path);
    for (const Input& input : inputs_) planned_.push_back(next_name(input));
  }

  fs::path write(std::size_t index, const ImageView& drawn) {
    const std::string mark = drawn_mark(inputs_.at(index).path, folder_);
    std::vector<std::uint8_t> bytes = encode_image(drawn, planned_[index]);
    add_mark(bytes, mark);
    for (fs::path path = planned_[index];; path = next_name(inputs_[index])) {
      const bool is_earlier_copy = is_replaceable(path, mark);
      if (!is_earlier_copy && is_taken(path)) continue;
      OutputFile file(path);
      file.append(std::as_bytes(std::span(bytes)));
      if (is_earlier_copy) file.commit();
      if (is_earlier_copy || file.commit_as_new(path)) return path;
    }
  }

  Video open_video(std::size_t index, Size size, double frame_rate) {
    const Input& input = inputs_.at(index);
    const std::string mark = drawn_mark(input.is_stream() ? folder_ : input.path, folder_);
    for (fs::path path = planned_[index];; path = next_name(input)) {
      auto reservation = std::make_shared<NameReservation>(path);
      const bool is_free = !is_taken(path) || (!input.is_stream() && is_replaceable(path, mark));
      if (reservation->is_held() && is_free) return {path, reservation, VideoWriter(path, size, frame_rate, mark)};
    }
  }

 private:
  /// dog.jpg, dog-2.jpg, dog-3.jpg and so on.
  struct Series {
    int last_number = 0;
    std::multimap<std::string, fs::path> earlier_copies;  // by their marks
  };

  static bool is_replaceable(const fs::path& path, const std::string& mark) {
    return read_mark(path) == mark && !fs::is_symlink(path) && !ProtectedInputs::contains(path);
  }

  /// That of an earlier copy of the input, or else the first that is free.
  fs::path next_name(const Input& input) {
    const fs::path first = first_name_for(input);
    const std::lock_guard lock(mutex_);
    Series& series = series_[first];
    const auto numbered = [&](int number) {
      return folder_ /
             (number == 1
                  ? first
                  : fs::path(fmt::format("{}-{}{}", first.stem().string(), number, first.extension().string())));
    };
    while (true) {
      for (fs::path path; is_taken(path = numbered(series.last_number + 1)); ++series.last_number) {
        // A camera's recording cannot be made again, so it is never replaced.
        if (!input.is_stream()) series.earlier_copies.emplace(read_mark(path), path);
      }
      const auto earlier = series.earlier_copies.empty() ? series.earlier_copies.end()
                                                         : series.earlier_copies.find(drawn_mark(input.path, folder_));
      const fs::path path = earlier == series.earlier_copies.end() ? numbered(++series.last_number)
                                                                   : series.earlier_copies.extract(earlier).mapped();
      if (given_out_.insert(lower_case(path.filename().string())).second) return path;
    }
  }

  const fs::path folder_;
  const std::vector<Input> inputs_;
  ProtectedInputs protected_;
  std::vector<fs::path> planned_;
  std::mutex mutex_;
  std::map<fs::path, Series> series_;
  std::set<std::string> given_out_;  // in lower case, since some file systems ignore it
};

DrawFolder::DrawFolder(const fs::path& folder, std::span<const Input> inputs)
    : state_(at_boundary([&] { return std::make_unique<State>(folder, inputs); })) {}

DrawFolder::~DrawFolder() = default;

fs::path DrawFolder::write(std::size_t index, const ImageView& drawn) {
  return at_boundary([&] { return state_->write(index, drawn); });
}

DrawFolder::Video DrawFolder::open_video(std::size_t index, Size size, double frame_rate) {
  return at_boundary([&] { return state_->open_video(index, size, frame_rate); });
}

}  // namespace nightglass
