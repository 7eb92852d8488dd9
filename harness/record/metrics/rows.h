#pragma once

#include <string_view>
#include <unordered_map>

#include "harness/record/metrics/column_names.h"
#include "harness/record/metrics/logs.h"

namespace ckptcheck::metrics {

// A log as a sparse table, which each format fills. It keeps the cells only of those columns that could be
// chosen, and the names of the others.
class Rows {
 public:
  enum class Unit { kLine, kRow, kByte };

  struct Row {
    std::uint64_t position;  // in the table's unit, for errors
    bool is_inherited;       // it starts before `from`
    bool is_evaluation = false;
  };
  struct Cell {
    std::size_t row;
    Value value;  // a number, if it can be read as one
  };
  struct Column {
    std::string name;
    Meaning meaning;
    bool is_kept;
    std::vector<Cell> cells;  // in the order of the rows
  };

  Rows(std::string path, LogFormat stated) : file(std::move(path)), format(std::move(stated)) {}

  void start_row(std::uint64_t position, bool is_inherited) { rows_.push_back({position, is_inherited}); }
  // Adds a cell to the last row. Null only makes the name known.
  void add(const std::string& name, const Value& value);
  bool last_row_has(const std::string& name) const;

  bool could_be_step(std::string_view name) const;
  bool could_be_loss(std::string_view name) const;

  const std::vector<Row>& rows() const { return rows_; }
  const std::vector<Column>& columns() const { return columns_; }
  const Column* find(const std::string& name) const;

  [[noreturn]] void fail(std::size_t row, std::string_view cause) const;

  std::string file;
  LogFormat format;
  Unit unit = Unit::kLine;
  bool has_fixed_columns = false;  // so no later row can bring a step

 private:
  std::vector<Row> rows_;
  std::vector<Column> columns_;
  std::unordered_map<std::string, std::size_t> index_;
};

std::string_view trimmed(std::string_view text);

// A number as Python prints it: "3", "1e-4", "nan", "tensor(0.5, device='cuda:0')".
std::optional<Value> parse_number(std::string_view text);

// Why a value cannot be a step or a loss, if it cannot.
std::optional<std::string> fault_as_step(const Value& value);
std::optional<std::string> fault_as_loss(const Value& value);

// Requires that neither has a fault.
LoggedLoss logged_loss(const Value& step, const Value& loss);

}  // namespace ckptcheck::metrics
