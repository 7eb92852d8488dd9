// Reads a log that is CSV or TSV with a header.
#include <csv.h>

#include <algorithm>
#include <utility>

#include "harness/formats/text_errors.h"
#include "harness/record/metrics/readers.h"

namespace ckptcheck::metrics {
namespace {

constexpr std::string_view kLineEnds = "\r\n";
constexpr std::size_t kMostCells = 100'000;
constexpr int kMostTitleLines = 100;

// Splits rows into cells, a line at a time, so that each row's place is known.
class Splitter {
 public:
  Splitter(char delimiter, std::size_t size_of_text) {
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, delimiter);
    // The library's buffer grows by a fixed amount, so a small one would take quadratic time.
    csv_set_blk_size(&parser_, 128 + size_of_text / 64);
  }
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  // The cells of the row, unless a quote is still open. It stops at one more than kMostCells.
  std::optional<Words> add_line(std::string_view line) {
    is_whole_ = false;
    for (const std::string_view part : {line, std::string_view("\n")}) {
      if (csv_parse(&parser_, part.data(), part.size(), add_cell, end_row, this) != part.size() || is_full_)
        throw std::bad_alloc();
    }
    return is_whole_ ? std::optional(std::exchange(cells_, {})) : std::nullopt;
  }

 private:
  // No exception may cross the C library.
  static void add_cell(void* text, std::size_t size, void* self) noexcept {
    auto& splitter = *static_cast<Splitter*>(self);
    if (splitter.cells_.size() > kMostCells) return;
    try {
      splitter.cells_.emplace_back(trimmed({static_cast<const char*>(text), size}));
    } catch (const std::bad_alloc&) {
      splitter.is_full_ = true;
    }
  }
  static void end_row(int /*end*/, void* self) noexcept { static_cast<Splitter*>(self)->is_whole_ = true; }

  csv_parser parser_{};
  Words cells_;
  bool is_whole_ = false;
  bool is_full_ = false;
};

bool is_number(const std::string& cell) { return parse_number(cell).has_value(); }

bool is_absent(std::string_view cell) {
  constexpr std::array<std::string_view, 8> kWords{"", "-", "None", "null", "NA", "N/A", "n/a", "<NA>"};
  return std::ranges::find(kWords, cell) != kWords.end();
}

bool names_step_and_loss(const Words& cells, const Rows& rows) {
  return std::ranges::none_of(cells, is_number) &&
         std::ranges::any_of(cells, [&](const std::string& cell) { return rows.could_be_step(cell); }) &&
         std::ranges::any_of(cells, [&](const std::string& cell) { return rows.could_be_loss(cell); });
}

struct Header {
  Words names;
  char delimiter = ',';
  std::size_t offset = 0;
};

// Splits it at whichever delimiter gives the most cells, unless another gives a step and a loss.
Header as_header(std::string_view text, std::size_t offset, const Rows& rows) {
  Header best{.offset = offset};
  std::pair<bool, std::size_t> best_score;
  for (const char delimiter : {',', '\t', ';', '|'}) {
    Words names = Splitter(delimiter, text.size()).add_line(text).value_or(Words{});
    const std::pair score{names_step_and_loss(names, rows), names.size()};
    if (score <= best_score) continue;
    best_score = score;
    best = {std::move(names), delimiter, offset};
  }
  return best;
}

[[noreturn]] void refuse_free_text(const Place& place) {
  throw PlacedError(place,
                    "this is not JSON, CSV, TSV or a TensorBoard event file; to read lines of text, set "
                    "metrics_pattern in the trainer file");
}

// Passes over titles and comments. Nothing if there are only comments.
std::optional<Header> find_header(const Content& content, const Rows& rows) {
  std::optional<Header> guess;
  std::optional<Line> first;
  bool has_numbers = false;
  int titles = 0;
  Lines lines(content, kLineEnds);
  for (auto line = lines.next(); line && titles < kMostTitleLines; line = lines.next()) {
    const std::string_view text = trimmed(line->text);
    if (text.empty()) continue;
    if (text.starts_with('#')) {
      // numpy.savetxt writes its header as a comment.
      if (guess) continue;
      Header header = as_header(text.substr(1), line->offset, rows);
      if (names_step_and_loss(header.names, rows)) guess = std::move(header);
      continue;
    }
    ++titles;
    if (!first) first = line;
    Header header = as_header(line->text, line->offset, rows);
    const Words& cells = header.names;
    if (names_step_and_loss(cells, rows)) return header;
    if (std::ranges::any_of(cells, is_number)) {
      has_numbers = true;
      // A setting above the header, such as "lr,0.1", has one number at most.
      if (is_number(cells.front()) || std::ranges::count_if(cells, is_number) > 1) break;
    } else if (!has_numbers && !guess &&
               (cells.size() > 1 || rows.could_be_step(text) || meaning_of(text).loss == LossRank::kExact)) {
      guess = std::move(header);
    }
  }
  if (!first || (guess && (has_numbers || titles == 1))) return guess;
  if (!has_numbers) refuse_free_text({rows.file, first->number});
  throw PlacedError({rows.file, first->number},
                    "the file has no header; begin it with the names of its columns, such as `step,loss`, or "
                    "set metrics_pattern in the trainer file");
}

// An f-string leaves the commas of "tensor(0.5, grad_fn=<...>)" unquoted.
Words with_calls_joined(Words cells) {
  Words joined;
  std::ptrdiff_t depth = 0;
  for (std::string& cell : cells) {
    const bool is_inside = depth > 0;
    depth =
        std::max<std::ptrdiff_t>(0, depth + std::ranges::count(cell, '(') - std::ranges::count(cell, ')'));
    is_inside ? void(joined.back().append(",").append(cell)) : joined.push_back(std::move(cell));
  }
  return joined;
}

// "0,5" where the comma is not the delimiter.
std::string with_decimal_point(const std::string& cell) {
  std::string changed = cell;
  std::ranges::replace(changed, ',', '.');
  return is_number(changed) && !is_number(cell) ? changed : cell;
}

void add_row(Words cells, const Header& header, const Line& start, bool is_inherited, Rows& rows) {
  const Words& names = header.names;
  while (cells.size() > names.size() && cells.back().empty()) cells.pop_back();
  if (cells.size() > names.size()) cells = with_calls_joined(std::move(cells));
  if (cells.size() > names.size()) {
    if (is_inherited) return;
    throw PlacedError({rows.file, start.number},
                      fmt::format("the row has {} cells, but the header names only {}", cells.size(),
                                  counted(std::ssize(names), "column")));
  }
  if (std::ranges::all_of(cells, is_absent)) return;
  rows.start_row(start.number, is_inherited);
  for (std::size_t index = 0; index < cells.size(); ++index) {
    const std::string& cell = cells[index];
    if (is_absent(cell)) continue;
    const std::size_t comma = header.delimiter == ',' ? std::string::npos : cell.find(',');
    // The step "1,000" may be one or a thousand.
    const bool has_decimal_comma =
        comma != std::string::npos && (cell.size() - comma != 4 || !rows.could_be_step(names[index]));
    rows.add(names[index], has_decimal_comma ? with_decimal_point(cell) : cell);
  }
}

void declare(const Header& header, const Line& line, Rows& rows) {
  if (header.names.size() > kMostCells)
    throw PlacedError({rows.file, line.number}, fmt::format("has more than {} columns", kMostCells));
  for (const std::string& name : header.names) rows.add(name, {});
}

}  // namespace

void read_csv(const Content& content, Rows& rows) {
  refuse_nul(content.bytes, {rows.file, 1}, "CSV");
  require_few_lines(content.bytes, rows.file);
  std::optional<Header> header = find_header(content, rows);
  if (!header) return;
  rows.has_fixed_columns = true;
  Splitter splitter(header->delimiter, content.bytes.size());
  std::optional<Line> open_row;
  for (Lines lines(content, kLineEnds); const auto line = lines.next();) {
    if (line->offset == header->offset) declare(*header, *line, rows);
    if (line->offset <= header->offset) continue;
    if (!open_row) {
      if (const std::string_view text = trimmed(line->text); text.empty() || text.starts_with('#')) continue;
      open_row = line;
    }
    std::optional<Words> cells = splitter.add_line(line->text);
    if (!cells) continue;
    if (*cells == header->names || names_step_and_loss(*cells, rows)) {
      header->names = std::move(*cells);
      declare(*header, *open_row, rows);
    } else {
      add_row(std::move(*cells), *header, *open_row, open_row->offset < content.from, rows);
    }
    open_row.reset();
  }
  if (open_row && !content.may_be_cut_short)
    throw PlacedError({rows.file, open_row->number}, "a quote in this row is never closed");
}

}  // namespace ckptcheck::metrics
