#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "nightglass/inputs.h"

// How pictures made from an input are named and written: drawn copies, crops and frames alike. Each has a mark
// (media/drawn_mark.h), replaces only a file with the same mark, and otherwise takes a numbered name.
namespace nightglass {

/// The input's own name, if that format can be written.
std::filesystem::path first_name_for(const Input& input);
/// dog.jpg, dog-2.jpg, dog-3.jpg and so on.
std::filesystem::path numbered_name(const std::filesystem::path& first, int number);
/// A stem for each input that no other has, in any case.
std::vector<std::string> unique_stems(std::span<const Input> inputs);

/// A link that leads nowhere has its name too.
bool is_taken(const std::filesystem::path& path);
bool is_replaceable(const std::filesystem::path& path, const std::string& mark);

/// Writes to `first`, or to the first of `next_name`'s that will do, and returns which.
std::filesystem::path write_marked(const ImageView& image, const std::string& mark, std::filesystem::path first,
                                   FunctionRef<std::filesystem::path()> next_name, bool may_replace = true);
/// The same for a crop or a frame of `input`, with numbered names. What came from a camera is never replaced.
std::filesystem::path write_part(const ImageView& image, const Input& input, const std::filesystem::path& first);

}  // namespace nightglass
