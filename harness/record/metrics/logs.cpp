#include "harness/record/metrics/logs.h"

#include <algorithm>
#include <utility>

#include "harness/formats/disk.h"
#include "harness/formats/encoding.h"
#include "harness/formats/json.h"
#include "harness/formats/region.h"
#include "harness/formats/text_errors.h"
#include "harness/record/metrics/readers.h"

namespace ckptcheck {
namespace metrics {

std::optional<Line> Lines::next() {
  if (offset_ >= content_.bytes.size()) return std::nullopt;
  const std::string_view rest = content_.bytes.substr(offset_);
  const std::size_t end = ends_.size() == 1 ? rest.find(ends_.front()) : rest.find_first_of(ends_);
  if (end == std::string_view::npos && content_.may_be_cut_short) return std::nullopt;
  const Line line{rest.substr(0, end), offset_, number_};
  offset_ += line.text.size() + 1;
  if (end != std::string_view::npos && rest[end] == '\n') ++number_;
  return line;
}

void require_few_lines(std::string_view text, const std::string& file) {
  constexpr std::size_t kMostLines = 2'000'000;
  if (std::cmp_greater(std::ranges::count(text, '\n'), kMostLines))
    throw PlacedError({file}, fmt::format("has more than {} lines", kMostLines));
}

}  // namespace metrics

namespace {

std::string start_of(const fs::path& path) { return Region::of_file(path).start(metrics::kEventHeaderSize); }

// Where byte `from` of a file lies in the text that read_text made of it.
std::uint64_t offset_in_text(const fs::path& path, std::uint64_t from) {
  const std::string before = Region::of_file(path).start(from);
  return decode_text(before).text.size() + (from - before.size());
}

}  // namespace

std::vector<LoggedLoss> read_log(const fs::path& file, const LogFormat& format, std::uint64_t from,
                                 bool may_be_cut_short) {
  require_size_within(file, kLargestJsonLines, "a log");
  return within_memory({file.string()}, [&] {
    metrics::Rows rows(file.string(), format);
    if (!format.pattern &&
        (metrics::starts_as_event_file(start_of(file)) || metrics::is_named_as_event_file(file))) {
      metrics::read_events({read_file(file), from, may_be_cut_short}, rows);
    } else {
      const std::string text = read_text(file);
      const metrics::Content content{text, offset_in_text(file, from), may_be_cut_short};
      if (format.pattern) return metrics::match_lines(content, *format.pattern, rows.file);
      metrics::starts_as_json(text) ? metrics::read_json_rows(content, rows)
                                    : metrics::read_csv(content, rows);
    }
    return metrics::training_losses(rows, may_be_cut_short);
  });
}

}  // namespace ckptcheck
