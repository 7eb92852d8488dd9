// Reads a log that is JSON lines, or one JSON document with a list of rows or with a list for each column.
#include <algorithm>
#include <map>

#include "harness/formats/json.h"
#include "harness/record/metrics/readers.h"

namespace ckptcheck::metrics {
namespace {

// Each key of a nested table repeats its parent's name, so a huge one would multiply.
constexpr std::size_t kLongestPrefix = 256;
constexpr std::size_t kLongestLine = std::size_t{128} << 20U;

// Visits what is not a table, under names such as "train/loss".
template <typename Visit>
void for_each_leaf(const Value& table, const std::string& prefix, const Visit& visit) {
  if (prefix.size() > kLongestPrefix) return;
  for (const auto& [key, value] : *table.as<Value::Table>()) {
    if (const auto* inner = value.template as<Value::Table>(); inner != nullptr && !inner->empty()) {
      for_each_leaf(value, prefix + key + "/", visit);
    } else {
      visit(prefix + key, value);
    }
  }
}

void add_cells(const Value& row, const std::string& prefix, Rows& rows) {
  if (row.as<Value::Table>() == nullptr)
    rows.fail(rows.rows().size() - 1, fmt::format("expected a table, found {}", row.kind()));
  for_each_leaf(row, prefix, [&](const std::string& name, const Value& value) { rows.add(name, value); });
}

void read_lines(const Content& content, Rows& rows) {
  require_few_lines(content.bytes, rows.file);
  for (Lines lines(content, "\n"); const auto line = lines.next();) {
    const Place place{rows.file, line->number};
    if (line->text.size() > kLongestLine)
      throw PlacedError(place, "the line is longer than " + show_bytes(kLongestLine));
    if (trimmed(line->text).empty()) continue;
    const bool is_inherited = line->offset < content.from;
    try {
      const Value row = parse_json(line->text, place);
      rows.start_row(line->number, is_inherited);
      add_cells(row, "", rows);
    } catch (const PlacedError&) {
      // The run that wrote it may have been killed in the middle of that line.
      if (!is_inherited) throw;
    }
  }
}

struct NamedList {
  std::string name;
  const Value::List* items;
};

bool has_loss(const Value& row, const Rows& rows) {
  bool found = false;
  if (row.as<Value::Table>() != nullptr) {
    for_each_leaf(row, "",
                  [&](const std::string& name, const Value&) { found = found || rows.could_be_loss(name); });
  }
  return found;
}

void add_rows(const Value::List& list, const std::string& prefix, bool is_inherited, Rows& rows) {
  for (std::size_t index = 0; index < list.size(); ++index) {
    rows.start_row(index + 1, is_inherited);
    add_cells(list[index], prefix, rows);
  }
}

// Only lists of one length can be columns of the same rows.
void add_columns(const std::vector<NamedList>& lists, bool is_inherited, Rows& rows) {
  std::map<std::size_t, std::vector<const NamedList*>> by_length;
  for (const NamedList& list : lists) by_length[list.items->size()].push_back(&list);
  for (const auto& [length, columns] : by_length) {
    for (std::size_t index = 0; index < length; ++index) {
      rows.start_row(index + 1, is_inherited);
      for (const NamedList* column : columns)
        rows.add(shortened(column->name, 2 * kLongestPrefix), (*column->items)[index]);
    }
  }
}

// False if the table holds no list with losses.
bool add_lists_of(const Value& table, bool is_inherited, Rows& rows) {
  std::vector<NamedList> histories;
  std::vector<NamedList> columns;
  for_each_leaf(table, "", [&](const std::string& name, const Value& value) {
    const auto* list = value.as<Value::List>();
    if (list == nullptr) return;
    if (list->empty() || list->front().as<Value::Table>() == nullptr) {
      columns.push_back({name, list});
    } else if (!meaning_of(name).is_evaluation &&
               std::ranges::any_of(*list, [&](const Value& row) { return has_loss(row, rows); })) {
      histories.push_back({name, list});
    }
  });
  if (histories.empty()) {
    if (std::ranges::none_of(columns, [&](const NamedList& each) { return rows.could_be_loss(each.name); }))
      return false;
    rows.has_fixed_columns = true;
    add_columns(columns, is_inherited, rows);
  }
  for (const auto& [name, items] : histories)
    add_rows(*items, histories.size() > 1 ? name + "/" : "", is_inherited, rows);
  rows.unit = Rows::Unit::kRow;
  return true;
}

// A first line of JSON lines may hold lists too.
bool is_one_row(const Value& table, const Rows& rows) {
  bool step = false;
  bool loss = false;
  for (const auto& [key, value] : *table.as<Value::Table>()) {
    step = step || (value.is_number() && rows.could_be_step(key));
    loss = loss || (value.is_number() && rows.could_be_loss(key) && meaning_of(key).loss <= LossRank::kPlain);
  }
  const Value* exact = table.find("step");
  return (step && loss) || (exact != nullptr && exact->is_number() && table.find("loss") != nullptr);
}

// A document that stops early, up to its last whole row and with its brackets closed. That is empty if it has
// no such row, and nothing if the document does not stop early.
std::optional<std::string> mended(std::string_view text) {
  std::string closers;
  std::size_t end = 0;
  std::string closers_at_end;
  constexpr std::size_t kDeepestRows = 8;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (letter == '[' || letter == '{') {
      closers += letter == '[' ? ']' : '}';
    } else if (letter == ']' || letter == '}') {
      if (closers.size() <= 1) return std::nullopt;
      closers.pop_back();
      if (letter != '}' || closers.size() > kDeepestRows || closers.find(']') != closers.size() - 1) continue;
      end = at + 1;
      closers_at_end.assign(closers.rbegin(), closers.rend());
    }
  }
  return std::string(text.substr(0, end)) + closers_at_end;
}

// Whether the first line is only the beginning of a value, and not a row that is damaged.
bool spans_lines(std::string_view text) {
  const std::size_t end = text.find('\n');
  if (end == std::string_view::npos) return false;
  const char last = trimmed(text.substr(0, end)).back();
  return last == '[' || ((last == '{' || last == ',') && text[end + 1] != '{') ||
         (last == ',' && text.substr(0, end).find('[') != std::string_view::npos);
}

// False if the text turns out to be one of JSON lines.
bool read_document(const Content& content, bool is_one_line, Rows& rows) {
  const std::optional<std::string> whole = content.may_be_cut_short ? mended(content.bytes) : std::nullopt;
  if (whole && whole->empty()) return !is_one_line;
  const Value document = parse_json(whole ? *whole : content.bytes, {rows.file, 1});
  const bool is_inherited = content.from == content.bytes.size();
  if (const auto* list = document.as<Value::List>()) {
    rows.unit = Rows::Unit::kRow;
    add_rows(*list, "", is_inherited, rows);
    return true;
  }
  if (is_one_line) return !is_one_row(document, rows) && add_lists_of(document, is_inherited, rows);
  if (!add_lists_of(document, is_inherited, rows)) {
    rows.start_row(1, is_inherited);
    add_cells(document, "", rows);
  }
  return true;
}

}  // namespace

bool starts_as_json(std::string_view text) {
  text = trimmed(text);
  if (!text.starts_with('[')) return text.starts_with('{');
  // Lines of text often begin with "[INFO]" or "[12:00:00]".
  text = trimmed(text.substr(1));
  return text.empty() || std::string_view("{[]").find(text.front()) != std::string_view::npos;
}

void read_json_rows(const Content& content, Rows& rows) {
  const std::string_view text = trimmed(content.bytes);
  const bool is_list = text.starts_with('[');
  const bool is_one_line = !is_list && text.find('\n') == std::string_view::npos;
  // With no list, one line can only be a row.
  const bool may_be_document =
      is_list || (is_one_line ? text.find('[') != std::string_view::npos : spans_lines(text));
  if (!may_be_document || !read_document(content, is_one_line, rows)) read_lines(content, rows);
}

}  // namespace ckptcheck::metrics
