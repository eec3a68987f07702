#include "pictures.h"

#include <span>

#include "multipart.h"
#include "reports.h"

namespace nightglass::serve {

Response answer_picture(ServedModel& model, RequestOptions options, const Request& request) {
  const Upload upload = read_upload(request);
  options.apply(upload.options);
  const auto source = [&](std::size_t /*index*/) {
    return ImageBytes{std::as_bytes(std::span(upload.bytes)), upload.name};
  };
  PipelineItem found = std::move(model.run_images(1, source, options, request).front());
  const cli::Subject subject{upload.name, found.size};
  if (model.info().detector) return {cli::to_json(cli::DetectReport{subject, std::move(found.detections)})};
  return {cli::to_json(cli::ClassifyReport{subject, std::move(found.classes)})};
}

}  // namespace nightglass::serve
