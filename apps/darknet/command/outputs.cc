#include "command/outputs.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "base/file.h"
#include "command/messages.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

/// With links followed, whether or not the file exists.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path found = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return found.empty() ? path : found;
}

void back_up(const fs::path& labels, std::string_view lines) {
  fs::path name = labels.string() + ".bak";
  OutputFile copy(labels);
  copy.append(lines);
  for (int number = 2; !copy.commit_as_new(name); ++number) {
    if (read_if_present(name) == lines) return;
    name = fmt::format("{}.bak{}", labels.string(), number);
  }
  cli::note(fmt::format("The labels that were in {} are kept in {}", labels.string(), name.string()));
}

}  // namespace

void require_different(const fs::path& one, const fs::path& other) {
  if (one.empty() || other.empty() || resolved(one) != resolved(other)) return;
  fail<ArgumentError>("{} is the name of two outputs. Choose another for one of them", one.string());
}

void start_log(const fs::path& file) {
  // Whoever forgets the log's name names the next argument, which is a model's file or a picture.
  const bool is_models = std::ranges::count(split(".cfg .data .names", ' '), lower_case(file.extension().string())) > 0;
  if (os::file_id(file) && (is_models || InputFile::open(file).head(4096).find('\0') != std::string::npos)) {
    fail<ArgumentError>("{}: is not a log, and the output would be added to it. Give a name such as output.log",
                        file.string());
  }
  append_to_log(file, "");
  cli::log_to(file);
}

JsonArrayFile::JsonArrayFile(const fs::path& path, std::string separator, std::string end)
    : file_(path), separator_(std::move(separator)), end_(std::move(end)) {
  file_.append("[\n");
}

void JsonArrayFile::add(std::string_view element) {
  file_.append(fmt::format("{}{}", std::exchange(empty_, false) ? "" : separator_, element));
}

void JsonArrayFile::commit() {
  file_.append(end_);
  file_.commit();
}

void PredictionsFile::expect_input(const fs::path& image) {
  if (std::error_code absent; is_input_ || !fs::equivalent(image, kName, absent)) return;
  is_input_ = true;
  if (original_) write_file(kName, *original_);
  warn(fmt::format("{} is an input, so no boxes are drawn in it. To get them, rename the picture", kName));
}

void PredictionsFile::write(std::span<const std::byte> jpeg) {
  if (is_input_) return;
  try {
    if (!written_) original_ = read_if_present(kName);
    write_file(kName, jpeg);
    written_ = true;
  } catch (const Error& error) {
    warn(error.what());
  }
}

fs::path LabelWriter::path_for(const std::string& image) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kFolders{{
      {"/JPEGImages/", "/labels/"},
      {"/images/train2014/", "/labels/train2014/"},
      {"/images/val2014/", "/labels/val2014/"},
      {"/images/train2017/", "/labels/train2017/"},
      {"/images/val2017/", "/labels/val2017/"},
  }};
  std::string path = image;
  for (const auto& [images, labels] : kFolders) {
    if (const std::size_t at = path.find(images); at != std::string::npos) path.replace(at, images.size(), labels);
  }
  return fs::path(path).replace_extension(".txt");
}

void LabelWriter::write(const std::string& image, std::string_view lines) {
  const fs::path labels = path_for(image);
  const fs::path file = resolved(labels);
  if (file == resolved(image) || ProtectedInputs::contains(labels)) {
    fail<ArgumentError>("{}: its labels would replace {}, which is an input. Rename one of them", image,
                        labels.string());
  }
  const fs::path& owner = images_.try_emplace(file, resolved(image)).first->second;
  if (owner != resolved(image)) {
    fail<ArgumentError>("{}: its labels would replace those of {} in {}. Rename one of the pictures", image,
                        owner.string(), labels.string());
  }

  make_folder(file.parent_path());
  if (ledger_.write(file, lines)) return;
  back_up(labels, read_if_present(file).value_or(""));
  ledger_.replace(file, lines);
}

}  // namespace nightglass::compat
