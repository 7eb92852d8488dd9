#pragma once

#include "harness/record/metrics/rows.h"

// The parts of read_log. Each throws a PlacedError that names the file.
namespace ckptcheck::metrics {

struct Content {
  std::string_view bytes;  // UTF-8 with no byte-order mark, unless it is an event file
  std::uint64_t from;      // an offset in `bytes`, perhaps past their end
  bool may_be_cut_short;
};

struct Line {
  std::string_view text;  // without its end
  std::size_t offset;
  int number;  // only a line feed begins a new number, as in an editor
};

// Takes lines that end at any one of `ends`, and drops a torn last line if there may be one.
class Lines {
 public:
  Lines(const Content& content, std::string_view ends) : content_(content), ends_(ends) {}

  std::optional<Line> next();

 private:
  Content content_;
  std::string_view ends_;
  std::size_t offset_ = 0;
  int number_ = 1;
};

void require_few_lines(std::string_view text, const std::string& file);

// `start` is the first kEventHeaderSize bytes, or all that there are.
inline constexpr std::size_t kEventHeaderSize = 12;
bool starts_as_event_file(std::string_view start);
bool is_named_as_event_file(const fs::path& file);
void read_events(const Content& content, Rows& rows);

bool starts_as_json(std::string_view text);
void read_json_rows(const Content& content, Rows& rows);

void read_csv(const Content& content, Rows& rows);

std::vector<LoggedLoss> match_lines(const Content& content, const std::string& pattern,
                                    const std::string& file);

// Chooses the columns of the step and the loss, and reads them in the training rows that are not inherited.
std::vector<LoggedLoss> training_losses(const Rows& rows, bool may_be_cut_short);

}  // namespace ckptcheck::metrics
