// The C++ front end of front_ends.py: detect_files MODEL WEIGHTS DEVICE THRESHOLD LIST

#include <exception>
#include <iostream>
#include <string>

#include "nightglass/nightglass.h"

int main(int argc, char** argv) try {
  namespace ng = nightglass;
  if (argc != 6) throw ng::ArgumentError("expected MODEL WEIGHTS DEVICE THRESHOLD LIST");
  const ng::Model model = ng::Model::load(argv[1], {.weights = argv[2], .device = argv[3]});
  ng::Pipeline pipeline(ng::list_images(argv[5]), model, {.threshold = std::stof(argv[4])});
  std::size_t found = 0;
  while (const std::optional<ng::PipelineItem> item = pipeline.next()) {
    if (item->error) std::rethrow_exception(item->error);
    found += item->detections.size();
  }
  std::cout << found << " detections\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
