#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/errors.h"
#include "base/output.h"
#include "base/strings.h"
#include "media/drawn_mark.h"
#include "nightglass/inputs.h"
#include "pipeline/output_names.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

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
    const Input& input = inputs_.at(index);
    return write_marked(drawn, drawn_mark(input.path, folder_), planned_[index], [&] { return next_name(input); });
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

  /// That of an earlier copy of the input, or else the first that is free.
  fs::path next_name(const Input& input) {
    const fs::path first = first_name_for(input);
    const std::lock_guard lock(mutex_);
    Series& series = series_[first];
    const auto numbered = [&](int number) { return numbered_name(folder_ / first, number); };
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
