#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/export.h"

namespace nightglass {

NIGHTGLASS_API std::string version();

struct DeviceInfo {
  std::string id{};                       ///< What `LoadOptions::device` takes: "cpu", "cuda:0".
  std::string description{};              ///< The processor, with its instruction set or driver.
  std::string problem{};                  ///< Why it cannot be used, and the remedy. Empty if it can.
  std::vector<std::string> precisions{};  ///< The first is what "auto" picks.
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
};

/// Every device in the order that "auto" prefers them. A back end without a usable device has one entry that says why.
NIGHTGLASS_API std::vector<DeviceInfo> devices();

/// Reads an amount of memory such as "512M", "1.5G", "2GiB" or "1000000". The units are powers of 1024.
NIGHTGLASS_API std::size_t parse_bytes(std::string_view text);

/// The images that `input` stands for: itself, those in a folder and below it, or those that a list file names.
NIGHTGLASS_API std::vector<std::filesystem::path> list_images(const std::filesystem::path& input);

}  // namespace nightglass
