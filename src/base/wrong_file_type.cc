#include "base/wrong_file_type.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kWebPage = "a web page (HTML)";
constexpr std::string_view kDownloadRaw = "Download the raw file, not the page that shows it";
constexpr std::string_view kNotFound = "a server's \"Not Found\" message";
constexpr std::string_view kCheckAddress = "Check the address and download it again";
constexpr std::string_view kOnlyDarknet = "Only Darknet's models can be read: use the model's .cfg and .weights files";
constexpr std::string_view kUnpack = "Unpack it";
constexpr std::string_view kSaveAsText = "Save it as plain text";
constexpr std::string_view kZip = "pk\x03\x04";

/// The first match counts.
constexpr auto kWrongFileTypes = std::to_array<WrongFileType>({
    {kWebPage, kDownloadRaw, "<!doctype"},
    {kWebPage, kDownloadRaw, "<html"},
    {kWebPage, kDownloadRaw, "<head"},
    {kWebPage, kDownloadRaw, "<!--"},
    {kNotFound, kCheckAddress, "404: not found"},
    {kNotFound, kCheckAddress, "entry not found"},
    {"a Git LFS pointer", "Run `git lfs pull`, or download the file itself", "version https://git-lfs"},
    {"a git-annex pointer", "Run `git annex get`", "/annex/objects/"},
    {"a playlist", "Give the files or addresses in it", "#extm3u"},
    {"a playlist", "Give the files or addresses in it", "[playlist]"},
    {"a link to a web page", "Give the address in it", "[internetshortcut]"},
    {"a Windows shortcut", "Name the file that it leads to", "l\0\0\0\x01\x14\x02\0"sv},

    {"a PyTorch checkpoint (.pt)", kOnlyDarknet, kZip, "/data.pkl", ".pt .pth .ckpt .torchscript "},
    {"a PyTorch checkpoint (.pt)", kOnlyDarknet, "\x80\x02\x8a\x0a"},
    {"a Python pickle", kOnlyDarknet, "\x80?\x95", "", ".pkl .pickle "},
    {"an ONNX model", kOnlyDarknet, "\x08?\x12", "", ".onnx .ort "},
    {"a safetensors file", kOnlyDarknet, "???\0\0\0\0\0{\""sv, "", ".safetensors "},
    {"a Keras model", kOnlyDarknet, kZip, "keras_version", ".keras "},
    {"an HDF5 file (as Keras' .h5 files are)", kOnlyDarknet, "\x89hdf\r\n", "", ".h5 .hdf5 "},
    {"a TensorFlow Lite model", kOnlyDarknet, "????tfl3", "", ".tflite "},
    {"a TensorRT engine", kOnlyDarknet, "?trt?\0"sv, "", ".engine .trt .plan "},
    {"an OpenVINO model", kOnlyDarknet, "<?xml", "<net "},
    {"an ncnn model", kOnlyDarknet, "7767517\n", "", ".param "},
    {"a GGUF model", kOnlyDarknet, "gguf?\0"sv, "", ".gguf "},
    {"a TensorFlow model", kOnlyDarknet, "", "", ".pb .pbtxt "},
    {"a Caffe model", kOnlyDarknet, "", "", ".caffemodel .prototxt "},
    {"a Core ML model", kOnlyDarknet, "", "", ".mlmodel .mlpackage "},
    {"a PaddlePaddle model", kOnlyDarknet, "", "", ".pdmodel .pdparams .pdiparams "},
    {"a YAML file (as Ultralytics' models are)", kOnlyDarknet, "", "", ".yaml .yml "},

    {"a NumPy archive (as numpy.savez writes)", "Write one array with numpy.save", kZip, ".npy"},
    {"an Excel or Word document", kSaveAsText, kZip, "[content_types].xml"},
    {"an Excel or Word document", kSaveAsText, "\xd0\xcf\x11\xe0"},
    {"a rich text document", kSaveAsText, "{\\rtf"},
    {"a PDF document", "Check the path", "%pdf-"},
    {"an XML document", "If it is a server's error message, download the file again", "<?xml"},
    {"a zip archive", kUnpack, kZip},
    {"a 7-Zip archive", kUnpack, "7z\xbc\xaf"},
    {"a RAR archive", kUnpack, "rar!\x1a"},
    {"a gzip archive", kUnpack, "\x1f\x8b\x08"},
    {"a bzip2 archive", kUnpack, "bzh?1ay&sy"},
    {"an xz archive", kUnpack, "\xfd\x37zxz"},
    {"a Zstandard archive", kUnpack, "\x28\xb5\x2f\xfd"},
    {"a tar archive", kUnpack, "?", "\0ustar"sv},
});

const WrongFileType* find_type(const auto& matches) {
  const auto* found = std::ranges::find_if(kWrongFileTypes, matches);
  return found == kWrongFileTypes.end() ? nullptr : found;
}

}  // namespace

const WrongFileType* find_wrong_file_type(std::string_view head) {
  const std::string bytes = lower_case(head.substr(0, kSignatureBytes));
  const std::size_t after_blanks = std::min(bytes.find_first_not_of("\xef\xbb\xbf \t\r\n"), bytes.size());
  return find_type([&](const WrongFileType& type) {
    const auto starts_at = [&](std::size_t at) {
      return std::ranges::equal(type.start, std::string_view(bytes).substr(at, type.start.size()),
                                [](char wanted, char found) { return wanted == '?' || wanted == found; });
    };
    return !type.start.empty() && (starts_at(0) || starts_at(after_blanks)) && bytes.find(type.holds) != bytes.npos;
  });
}

const WrongFileType* find_foreign_model(const std::filesystem::path& path) {
  if (!path.has_extension()) return nullptr;
  const std::string extension = lower_case(path.extension().string()) + " ";
  return find_type([&](const WrongFileType& type) { return type.extensions.find(extension) != extension.npos; });
}

}  // namespace nightglass
