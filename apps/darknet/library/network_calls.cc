// The calls that take a network or a .data file.

#include "library/c_api.h"
#include "library/detections.h"
#include "library/network.h"

namespace nightglass::compat {
namespace {

using abi::kGeneration;

/// An array of strings for `free_ptrs`.
char** c_strings(const std::vector<std::string>& texts) {
  std::vector<Malloced<char>> copies(texts.size());
  std::ranges::transform(texts, copies.begin(), c_string);
  char** array = allocate<char*>(texts.size()).release();
  std::ranges::transform(copies, array, [](Malloced<char>& copy) { return copy.release(); });
  return array;
}

abi::Metadata read_metadata(const char* path) {
  const DataEntries data = read_data_entries(required(path, "the path"));
  for (const Problem& problem : data.problems) {
    if (problem.kind == "names") throw InputError(problem.messages.front());
    if (problem.severity != Severity::note) log_line("get_metadata", problem.text());
  }
  const int classes = data.classes.value_or(2);
  std::vector<std::string> names;
  if (!data.names.empty()) names = read_class_names(data.names, classes);
  // Clients read a name for each class.
  if (std::ssize(names) < classes) {
    const std::string found = data.names.empty() ? "there is no names entry"
                                                 : data.names.string() + ": has " + count_of(names.size(), "name");
    log_line("get_metadata", fmt::format("{}, and {} has {} classes. The rest are numbered", found, path, classes));
  }
  while (std::ssize(names) < classes) names.push_back(std::to_string(names.size()));
  return {classes, c_strings(names)};
}

}  // namespace

DARKNET_API void cuda_set_device(int gpu) {
  current_gpu = gpu;
}

DARKNET_API void init_cpu() {}

DARKNET_API void reset_rnn(void* /*network*/) {}

// Loading does all that these would.
DARKNET_API void fuse_conv_batchnorm() {}
DARKNET_API void calculate_binary_weights() {}

DARKNET_API abi::Metadata get_metadata(const char* path) {
  return guarded(__func__, [&] { return read_metadata(path); });
}

DARKNET_API char** get_labels(const char* path) {
  return guarded(__func__, [&] { return c_strings(read_class_names(required(path, "the path"), 0)); });
}

DARKNET_API void free_ptrs(void** pointers, int count) {
  for (int i = 0; pointers != nullptr && i < count; ++i) std::free(pointers[i]);
  std::free(static_cast<void*>(pointers));
}

DARKNET_API void* load_network_custom(const char* cfg, const char* weights, int /*clear*/, int batch) {
  return guarded(__func__, [&] { return Network::open(load_model(cfg, weights, current_gpu), std::max(batch, 1)); });
}

DARKNET_API void* load_network(const char* cfg, const char* weights, int /*clear*/) {
  return guarded(__func__, [&] { return Network::open(load_model(cfg, weights, current_gpu), 1); });
}

DARKNET_API void free_network_ptr(void* network) {
  if (network != nullptr) guarded(__func__, [&] { Network::close(network); });
}

/// As `network_predict`, it takes the pointer, which is all that a wrapper has. AlexeyAB's takes the structure itself.
DARKNET_API void free_network(void* network) {
  free_network_ptr(network);
}

DARKNET_API void set_batch_network(void* network, int batch) {
  guarded(__func__, [&] { Network::find(network)->set_batch(std::max(batch, 1)); });
}

DARKNET_API int network_width(void* network) {
  return guarded(__func__, [&] { return Network::find(network)->input().width; });
}

DARKNET_API int network_height(void* network) {
  return guarded(__func__, [&] { return Network::find(network)->input().height; });
}

DARKNET_API const float* network_predict_image(void* network, abi::Image image) {
  return guarded(__func__, [&] { return Network::find(network)->predict(image, kGeneration.pjreddie); });
}

DARKNET_API const float* network_predict_image_letterbox(void* network, abi::Image image) {
  return guarded(__func__, [&] { return Network::find(network)->predict(image, true); });
}

DARKNET_API const float* network_predict_ptr(void* network, const float* inputs) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Network> found = Network::find(network);
    return found->predict_inputs(inputs, found->batch());
  });
}

DARKNET_API const float* network_predict(void* network, const float* inputs) {
  return network_predict_ptr(network, inputs);
}

/// pjreddie's clients do not pass `letterboxed`, and leave whatever was on the stack.
DARKNET_API void* get_network_boxes(void* network, int width, int height, float threshold, float /*tree_threshold*/,
                                    const int* class_map, int relative, int* count, int letterboxed) {
  const abi::DetectionList list = guarded(__func__, [&] {
    return Network::find(network)->boxes(
        {{width, height}, threshold, class_map, relative != 0, kGeneration.pjreddie || letterboxed != 0});
  });
  if (count != nullptr) *count = list.count;
  return list.detections;
}

DARKNET_API void* make_network_boxes(void* network, float threshold, int* count) {
  const abi::DetectionList list = guarded(__func__, [&] {
    const abi::DetectionList found = Network::find(network)->boxes({.threshold = threshold});
    const DetectionArray array(found.detections, found.count);
    for (int i = 0; i < array.size(); ++i) {
      const abi::Detection filled = array.get(i);
      std::fill_n(filled.scores, filled.classes, 0.F);
      array.set(i, {.scores = filled.scores, .uncertainty = filled.uncertainty});
    }
    return found;
  });
  if (count != nullptr) *count = list.count;
  return list.detections;
}

DARKNET_API abi::DetectionList* network_predict_batch(void* network, abi::Image inputs, int batch, int width,
                                                      int height, float threshold, float /*tree_threshold*/,
                                                      const int* class_map, int relative, int letterboxed) {
  // Clients index the result without looking, so a failure leaves lists with nothing in them.
  auto lists = guarded(__func__, [&] { return allocate<abi::DetectionList>(std::max(batch, 0)); });
  if (!lists) return nullptr;
  guarded(__func__, [&] {
    const std::shared_ptr<Network> found = Network::find(network);
    found->predict_inputs(inputs.data, batch);
    for (int i = 0; i < batch; ++i) {
      lists.get()[i] = found->boxes({{width, height}, threshold, class_map, relative != 0, letterboxed != 0}, i);
    }
  });
  return lists.release();
}

}  // namespace nightglass::compat
