#pragma once

#include <string>
#include <vector>

#include "distributed/ranks.h"
#include "train/job_identity.h"

// Checks that all ranks were given the same run. They call these together, and all get the InputError.
namespace nightglass {

struct RankSetting {
  std::string subject;  ///< "the seed". It may name a path, which need not be the same.
  std::string value;
};

/// A value that stands for the file's contents.
std::string fingerprint(const InputFile& file);

/// The error lists each setting that differs.
void require_same(Ranks& ranks, const std::vector<RankSetting>& settings);

/// Compares the images' files and their labels, in order. The error names the first that differs.
void require_same(Ranks& ranks, const Split& dataset, const std::vector<ExampleChecksums>& own);

}  // namespace nightglass
