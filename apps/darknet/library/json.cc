// The calls that turn detections into JSON and serve it.

#include <mutex>

#include "command/boxes.h"
#include "command/broadcast.h"
#include "library/c_api.h"
#include "library/detections.h"

namespace nightglass::compat {
namespace {

/// The one port of a process, which the first `send_json_custom` opens.
struct JsonSender {
  std::mutex mutex;
  std::optional<Broadcast> port;
};

}  // namespace

/// One frame's object, as `darknet detector test -out` writes it. The caller frees it.
DARKNET_API char* detection_to_json(void* detections, int count, int classes, const char* const* names, long long frame,
                                    const char* filename) {
  return guarded(__func__, [&] {
    std::vector<std::string> known(std::max(classes, 0));
    for (int id = 0; id < classes; ++id) known[id] = required(required(names, "the array of names")[id], "a name");
    const std::vector<Candidate> boxes = DetectionArray(detections, count).candidates(classes);
    return c_string(frame_json(frame, filename != nullptr ? filename : "", boxes, known)).release();
  });
}

DARKNET_API void send_json_custom(const char* text, int port, int /*timeout*/) {
  guarded(__func__, [&] {
    auto& sender = global<JsonSender>();
    const std::scoped_lock lock(sender.mutex);
    if (!sender.port) sender.port.emplace("127.0.0.1", port, json_form());
    sender.port->send(required(text, "the text"));
  });
}

DARKNET_API void delete_json_sender() {
  guarded(__func__, [] {
    const std::scoped_lock lock(global<JsonSender>().mutex);
    global<JsonSender>().port.reset();
  });
}

}  // namespace nightglass::compat
