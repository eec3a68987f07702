// libmicrohttpd has a reader of forms, but it drops names that are not in quotes, as .NET's HttpClient sends them, and
// finds no parts if a parameter follows the boundary.

#include "http.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace nightglass::serve {
namespace {

constexpr auto kEnd = std::string_view::npos;
constexpr std::size_t kMostFormFields = 32;
constexpr std::size_t kLongestFormLine = 4096;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// Takes the value at the start of `text`, which is in quotes or ends at a semicolon.
std::string take_value(std::string_view& text) {
  std::string value;
  if (!text.starts_with('"')) return std::string(trimmed(text.substr(0, text.find(';'))));
  for (text.remove_prefix(1); !text.empty() && text.front() != '"'; text.remove_prefix(1)) {
    if (text.starts_with("\\\"")) text.remove_prefix(1);  // other backslashes are those of Windows's paths
    value += text.front();
  }
  return value;
}

/// Of a header such as `form-data; name="image"; filename="a.jpg"`.
std::optional<std::string> parameter(std::string_view header, std::string_view name) {
  for (std::size_t start = 0; (start = header.find(';')) != kEnd;) {
    header.remove_prefix(start + 1);
    const std::size_t equals = header.find_first_of("=;");
    if (equals == kEnd || header[equals] == ';') continue;
    const std::string key = lower_case(trimmed(header.substr(0, equals)));
    header = trimmed(header.substr(equals + 1));
    if (std::string value = take_value(header); key == name) return value;
  }
  return std::nullopt;
}

struct FormField {
  std::string name;
  std::optional<std::string> file_name;
  std::string_view content;
};

/// `part` runs from the end of one boundary to the line break before the next.
FormField read_field(std::string_view part) {
  constexpr std::string_view kDisposition = "\r\ncontent-disposition:";
  const std::size_t gap = part.substr(0, kLongestFormLine).find("\r\n\r\n");
  const std::size_t start = gap == kEnd ? kEnd : lower_case(part.substr(0, gap)).find(kDisposition);
  if (start == kEnd) refuse("a part of the form has no Content-Disposition, or no empty line after its headers");
  const std::string_view header = part.substr(start, part.find("\r\n", start + 2) - start);
  return {parameter(header, "name").value_or(""), parameter(header, "filename"), part.substr(gap + 4)};
}

std::vector<FormField> read_form(std::string_view content_type, std::string_view body) {
  constexpr std::size_t kLongestBoundary = 70;
  const std::string boundary = parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > kLongestBoundary) {
    refuse("the form's Content-Type has no boundary of 1 to {} characters", kLongestBoundary);
  }
  const std::string separator = "\r\n--" + boundary;
  const std::string_view opening = std::string_view(separator).substr(2);
  const std::size_t start = body.find(opening);
  if (start == kEnd) refuse("the form's boundary {} is not in the body", excerpt(boundary));

  std::vector<FormField> fields;
  for (body.remove_prefix(start + opening.size()); !body.starts_with("--");) {
    const std::size_t end = body.find(separator);
    if (end == kEnd) refuse("the form is cut short: its closing boundary is missing");
    if (fields.size() == kMostFormFields) refuse("the form has more than {} fields", kMostFormFields);
    fields.push_back(read_field(body.substr(0, end)));
    body.remove_prefix(end + separator.size());
  }
  return fields;
}

}  // namespace

Upload read_upload(const Request& request) {
  const std::string_view content_type = request.header("content-type").value_or("");
  if (request.body.empty()) refuse("the body is empty; expected an image's bytes, or a form with a file");
  if (!lower_case(content_type).starts_with("multipart/form-data")) return {.bytes = request.body};

  Upload upload;
  std::size_t files = 0;
  for (const auto& [name, file_name, content] : read_form(content_type, request.body)) {
    if (file_name || name == "image" || name == "file") {
      ++files;
      upload.bytes = content;
      if (file_name && !file_name->empty()) upload.name = *file_name;
    } else {
      upload.options.emplace_back(name, content.substr(0, kLongestFormLine));
    }
  }
  if (files != 1) refuse("the form has {} files; expected one image", files);
  return upload;
}

}  // namespace nightglass::serve
