#pragma once

#include <string>

namespace nightglass::os {

/// A camera in FFmpeg's words.
struct Camera {
  std::string driver;
  std::string device;
};

/// `name` is a camera's number, or the path of its device.
inline Camera find_camera(const std::string& name) {
#if defined(__APPLE__)
  return {"avfoundation", name};
#elif defined(_WIN32)
  return {"vfwcap", name};
#else
  return {"v4l2", name.starts_with('/') ? name : "/dev/video" + name};
#endif
}

}  // namespace nightglass::os
