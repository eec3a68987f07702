#include "eval/report.h"

#include "base/checksum.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/output.h"
#include "base/strings.h"
#include "eval/report_data.h"

namespace nightglass {
namespace embedded {
std::span<const std::byte> report_html();
std::span<const std::byte> report_css();
std::span<const std::byte> report_elements_js();
std::span<const std::byte> report_charts_js();
std::span<const std::byte> report_tables_js();
std::span<const std::byte> report_pictures_js();
std::span<const std::byte> report_main_js();
}  // namespace embedded

namespace {

constexpr std::string_view kPageName = "index.html";

/// The 1 is the version. Its length is the same for every checksum.
std::string page_heading(std::uint64_t sum) {
  return fmt::format("<!doctype html>\n<!-- nightglass-report-1:{:016x} -->\n", sum);
}

bool is_unedited_report(const std::filesystem::path& path) try {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return false;
  const InputFile file = InputFile::open(path);
  const std::size_t length = page_heading(0).size();
  const std::string heading = file.head(length);
  if (!heading.starts_with("<!doctype html>\n<!-- nightglass-report-1:")) return false;
  std::uint64_t sum = checksum({});
  std::size_t skip = length;
  file.for_each_piece([&](std::span<const std::byte> piece) {
    const std::size_t skipped = std::min(skip, piece.size());
    skip -= skipped;
    sum = checksum(piece.subspan(skipped), sum);
  });
  return heading == page_heading(sum);
} catch (const InputError&) {
  return false;
}

[[noreturn]] void refuse_to_replace(const std::filesystem::path& page) {
  fail<OutputError>("{}: is not a report as nightglass wrote it, and stays. Move it, or name another folder",
                    page.string());
}

std::string embedded_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string page_with(const std::string& data) {
  std::string script;
  for (const auto part : {embedded::report_elements_js, embedded::report_charts_js, embedded::report_tables_js,
                          embedded::report_pictures_js, embedded::report_main_js}) {
    script += embedded_text(part());
  }
  std::string page = embedded_text(embedded::report_html());
  page = replace_all(page, "@STYLE@", embedded_text(embedded::report_css()));
  page = replace_all(page, "@SCRIPT@", script);
  // Users' text comes last, so nothing in it is replaced. Without a "<" it cannot end its element.
  return replace_all(page, "@DATA@", replace_all(data, "<", "\\u003c"));
}

}  // namespace

void prepare_report(const std::filesystem::path& folder) {
  make_folder(folder);
  const std::filesystem::path page = folder / kPageName;
  std::error_code ignored;
  if (exists(symlink_status(page, ignored)) && !is_unedited_report(page)) refuse_to_replace(page);
  const OutputFile trial(page);
}

std::filesystem::path write_report(const EvalSet& set, const ModelInfo& model, const EvaluateOptions& options,
                                   const Evaluation& evaluation) {
  const std::string text = page_with(report_data(set, model, options, evaluation));
  prepare_report(options.report);  // again, since the evaluation may have taken hours
  std::filesystem::path page = options.report / kPageName;
  OutputFile file(page);
  file.append(page_heading(checksum(std::as_bytes(std::span(text)))));
  file.append(text);
  if (file.commit_as_new(page)) return page;
  if (!is_unedited_report(page)) refuse_to_replace(page);
  file.commit();
  return page;
}

}  // namespace nightglass
