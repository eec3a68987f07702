#pragma once

#include "http.h"
#include "served_model.h"

namespace nightglass::serve {

/// Answers a picture, which is the body or a form's file, with the JSON of `detect` or of `classify`.
Response answer_picture(ServedModel& model, RequestOptions options, const Request& request);

}  // namespace nightglass::serve
