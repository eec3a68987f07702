// From a dataset's layout to its checked splits.

#include <algorithm>

#include "base/options.h"
#include "dataset/examples.h"
#include "dataset/hold_out.h"
#include "dataset/layout.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

struct DecodedSplit {
  Split split{};
  std::vector<Fingerprint> fingerprints{};

  std::vector<Picture> pictures() const { return pictures_of(split, fingerprints); }
};

Part part_named_by(const fs::path& path, const std::array<fs::path, 3>& lists) {
  std::error_code ignored;
  for (const Part part : {kValid, kTest, kTrain}) {
    if (fs::is_regular_file(path, ignored) && fs::equivalent(path, lists[part], ignored)) return part;
  }
  return kValid;
}

bool has_labels(const Listing& listing) {
  return std::ranges::any_of(listing.examples, [](const Example& example) { return !example.label_file.empty(); });
}

class DatasetReader {
 public:
  DatasetReader(const fs::path& path, const DatasetRequest& request, Problems& problems)
      : request_(request), dataset_{path}, problems_(problems) {}

  Dataset read() && {
    DatasetLayout layout = find_layout(dataset_.path, request_, problems_);
    if (layout.only_darknet_reads) {
      read_data_file(layout.source);
    } else {
      read_layout(layout);
    }
    name_classes();
    for (DecodedSplit& one : splits_) sort_by_name(one.split, one.fingerprints);
    if (!problems_.has_errors()) {
      settle_splits();
      say_what_was_found(layout);
    } else if (!layout.names_file.empty()) {
      problems_.note("{}: gives the classes: {}", layout.names_file.string(), list_names(layout.names));
    }
    dataset_.train = std::move(splits_[kTrain].split);
    dataset_.valid = std::move(splits_[kValid].split);
    dataset_.test = std::move(splits_[kTest].split);
    return std::move(dataset_);
  }

 private:
  ListOptions options_for(Part part) {
    const DatasetOptions& given = request_.options;
    return {.threads = given.threads,
            .read = given.read,
            .progress = given.progress,
            .fingerprints = &splits_[part].fingerprints};
  }

  void read_data_file(const fs::path& path) {
    const DataFile data = DataFile::read(path, problems_);
    task_ = read_task(data, request_.options.names, {.detector = !data.has("labels")}, problems_);
    dataset_.format = "darknet";
    dataset_.files = {path, request_.options.names};
    for (const char* key : {"names", "labels", "difficult", "train", "valid"}) {
      if (data.has(key)) dataset_.files.push_back(first_existing(data.places(key)));
    }
    std::erase(dataset_.files, fs::path());
    is_undivided_ = !data.has("valid") && request_.list.empty();
    problems_.attempt([&] {
      if (!data.has("train") && !is_undivided_) return;
      splits_[kTrain].split = read_list(data, data.file("train"), task_, options_for(kTrain), problems_);
    });
    problems_.attempt([&] {
      if (is_undivided_) return;
      ListOptions options = options_for(kValid);
      if (data.has("difficult") && request_.list.empty()) options.difficult = data.file("difficult");
      splits_[kValid].split = read_list(data, validation_list(data, request_.list), task_, options, problems_);
    });
  }

  void read_layout(DatasetLayout& layout) {
    task_ = {.classes = layout.names.empty() ? layout.classes : static_cast<int>(layout.names.size())};
    if (!layout.names.empty()) task_.names = with_numbers(layout.names, task_.classes);
    dataset_.format = layout.format;
    dataset_.files = layout.files;
    for (const std::vector<Listing>& listings : layout.splits) {
      for (const Listing& listing : listings) dataset_.files.push_back(listing.path);
    }
    if (layout.has(kTest) && std::ranges::none_of(layout.splits[kTest], has_labels)) {
      // As in a competition.
      problems_.note("{}: has no labels, so there is no test split", layout.splits[kTest][0].path.string());
      if (layout.has(kTrain) || layout.has(kValid)) layout.splits[kTest].clear();
    }
    if (!layout.has(kValid) && layout.has(kTest) && request_.split != "test") {
      if (layout.has(kTrain)) {
        problems_.note("{}: has no validation split, so the test split {} serves as one", layout.source.string(),
                       layout.splits[kTest][0].path.string());
      }
      std::swap(layout.splits[kValid], layout.splits[kTest]);
    }
    is_undivided_ = !layout.has(kValid) && !layout.has(kTest);
    decodes_ = request_.decodes || (is_undivided_ && request_.split != "all" && request_.record == nullptr);

    std::array<fs::path, 3> lists;
    for (const Part part : {kTrain, kValid, kTest}) {
      if (layout.has(part)) lists[part] = layout.splits[part][0].path;
    }
    const std::string wanted =
        request_.split == "scored" ? part_name(part_named_by(dataset_.path, lists)) : request_.split;
    const bool reads_all = wanted.empty() || wanted == "all" || is_undivided_;
    for (const Part part : {kTrain, kValid, kTest}) {
      if (!layout.has(part) || !(reads_all || wanted == part_name(part))) continue;
      read_listings(part, std::move(layout.splits[part]), layout.rows);
    }
  }

  void read_listings(Part part, std::vector<Listing> listings, LongRows rows) {
    ListOptions options = options_for(part);
    options.rows = rows;
    options.decodes = decodes_;
    options.voc = dataset_.format == "voc";
    Split& split = splits_[part].split;
    split = {listings[0].path, options.read};
    const LabelReader labels(task_, options);
    Problems found;
    for (Listing& listing : listings) {
      const auto read_one = [&](std::size_t i, Fingerprint* fingerprint, Problems& own) {
        Example example = std::move(listing.examples[i]);
        const bool is_coco = !listing.annotated.empty();
        try {
          if (options.decodes || (is_coco && !listing.annotated[i].has_size()) || !is_there(example.image))
            decode_example(example, options.read, fingerprint);
          if (!is_coco) labels.read(listing.path, example, own);
        } catch (const InputError& error) {
          report_unreadable(listing.path, example, error.what(), own);
          return Example();
        }
        if (is_coco) take_coco_boxes(std::exchange(listing.annotated[i], {}), example, own);
        return example;
      };
      add_examples(split, listing.examples.size(), options, found, read_one);
      listing = {};
    }
    options.needs_labels = part != kTest;
    check_split(split, task_, options, found);
    problems_.add(std::move(found));
  }

  void name_classes() {
    int classes = task_.classes;
    for (const DecodedSplit& one : splits_) {
      for (const Example& example : one.split.examples) {
        for (const Truth& truth : example.truths) classes = std::max(classes, truth.class_id + 1);
      }
    }
    dataset_.detector = task_.detector;
    dataset_.named = !task_.names.empty();
    dataset_.names = with_numbers(task_.names, classes);
  }

  void settle_splits() {
    if (is_undivided_ && request_.split == "all") return;
    if (is_undivided_) return request_.record != nullptr ? hold_out_untrained(*request_.record) : hold_out_a_fifth();
    if (!decodes_) return;
    check_overlap(splits_[kTrain].pictures(), splits_[kValid].pictures(), "validation", problems_);
    check_overlap(splits_[kTrain].pictures(), splits_[kTest].pictures(), "test", problems_);
  }

  void hold_out_untrained(const SplitRecord& record) {
    Split& all = splits_[kTrain].split;
    const std::string name = dataset_.path.string();
    std::optional<Split> untrained = take_untrained(all, task_.detector, record, request_.options, problems_);
    if (!untrained) {
      std::swap(all, splits_[kValid].split);
      return problems_.note(
          "{}: has no validation split, so all its images serve as one. --split valid takes only the fifth that train "
          "holds out",
          name);
    }
    dataset_.held_out = true;
    problems_.note(
        "{}: has no validation split, so those images are held out that the model was not trained on: {} of {}", name,
        untrained->examples.size(), untrained->examples.size() + all.examples.size());
    splits_[kValid].split = std::move(*untrained);
  }

  void hold_out_a_fifth() {
    const std::vector<bool> chosen = choose_held_out(splits_[kTrain].pictures(), task_.detector);
    const auto count = std::count(chosen.begin(), chosen.end(), true);
    const std::string name = dataset_.path.string();
    if (count == 0) {
      return problems_.warning(
          "{}: has no validation split, and none of its {} can be held out: they are copies of each other, or each is "
          "the only one of a class",
          name, count_of(chosen.size(), "image"));
    }
    dataset_.held_out = true;
    splits_[kValid].split = take_chosen(splits_[kTrain].split, chosen);
    problems_.note("{}: has no validation split, so {} of its {} images are held out as one, the same ones every time",
                   name, count, chosen.size());
    const ListSummary train = summarize(splits_[kTrain].split, task_of(dataset_));
    const ListSummary valid = summarize(splits_[kValid].split, task_of(dataset_));
    for (std::size_t id = 0; id < dataset_.names.size(); ++id) {
      if (train.classes[id].images == 0 || valid.classes[id].images > 0) continue;
      problems_.add(Severity::warning, "classes with too few different images to hold one out",
                    fmt::format("{}: class {} ({}) is in {}", name, id, dataset_.names[id],
                                count_of(train.classes[id].images, "image")));
    }
  }

  void say_what_was_found(const DatasetLayout& layout) {
    const std::map<std::string, const char*> kinds{{"darknet", "Darknet's lists"},
                                                   {"yolo", "YOLO labels"},
                                                   {"yaml", "a data.yaml"},
                                                   {"coco", "COCO annotations"},
                                                   {"voc", "Pascal VOC files"}};
    std::vector<std::string> parts;
    for (const Part part : {kTrain, kValid, kTest}) {
      const Split& split = splits_[part].split;
      if (split.examples.empty()) continue;
      parts.push_back(fmt::format("{} {} ({})", part_name(part), count_of(split.examples.size(), "image"),
                                  part == kValid && dataset_.held_out ? "held out" : split.list.string()));
    }
    std::string classes = "no names for the classes, such as a classes.txt, so they go by their numbers";
    if (dataset_.named) {
      const bool has_own_file = !layout.names_file.empty() && layout.names_file != layout.source;
      classes = fmt::format("{}{}: {}", count_of(dataset_.names.size(), "class"),
                            has_own_file ? " from " + layout.names_file.string() : "", list_names(dataset_.names));
    }
    problems_.note("{}: read as {}: {}; {}", layout.source.string(), kinds.at(dataset_.format), join(parts, ", "),
                   classes);
  }

  const DatasetRequest& request_;
  Dataset dataset_;
  Problems& problems_;
  Task task_;
  std::array<DecodedSplit, 3> splits_;
  bool is_undivided_ = false;  // all its images are in `train` at first
  bool decodes_ = true;
};

}  // namespace

Dataset read_dataset(const fs::path& path, const DatasetRequest& request, Problems& problems) {
  require_range("threads", request.options.threads, 0, limits::kThreads);
  Dataset dataset{path};
  problems.attempt([&] { dataset = DatasetReader(path, request, problems).read(); });
  return dataset;
}

std::string scored_split(const Dataset& dataset) {
  return part_name(part_named_by(dataset.path, {dataset.train.list, dataset.valid.list, dataset.test.list}));
}

Dataset Dataset::read(const fs::path& path, const DatasetOptions& options) {
  return at_boundary([&] {
    Problems problems;
    Dataset dataset = read_dataset(path, {options}, problems);
    problems.require_no_errors(fmt::format("{}: cannot be read as a dataset", path.string()));
    dataset.problems = problems.sorted();
    return dataset;
  });
}

}  // namespace nightglass
