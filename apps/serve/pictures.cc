#include "pictures.h"

#include <span>

#include "reports.h"
#include "upload.h"

namespace nightglass::serve {

Response answer_picture(ServedModel& model, Choices choices, const Request& request) {
  const Upload upload = read_upload(request);
  choices.take(upload.options);
  const auto source = [&](std::size_t /*index*/) {
    return ImageBytes{std::as_bytes(std::span(upload.bytes)), upload.name};
  };
  PipelineItem found = std::move(model.run_images(1, source, choices, request).front());
  const cli::Subject subject{upload.name, found.size};
  if (model.info().detector) return {cli::to_json(cli::DetectReport{subject, std::move(found.detections)})};
  return {cli::to_json(cli::ClassifyReport{subject, std::move(found.classes)})};
}

}  // namespace nightglass::serve
