// Decides which columns of a log are its step and its training loss. Names decide wherever they can, so that
// the logs of a whole run and of a part of it get the same answer.
#include <algorithm>

#include "harness/record/metrics/readers.h"

namespace ckptcheck::metrics {
namespace {

using Column = Rows::Column;
using Cell = Rows::Cell;
using RowSet = std::vector<bool>;

constexpr std::size_t kMostListed = 12;

// A column with its cells in some of the rows.
struct Candidate {
  const Column* column;
  std::vector<const Cell*> cells;
};
using Candidates = std::vector<Candidate>;

std::string quoted_name(const Column& column) {
  constexpr std::size_t kLongest = 80;
  return fmt::format("\"{}\"", printable(shortened(column.name, kLongest)));
}

Candidate within(const Column& column, const RowSet& rows) {
  Candidate candidate{&column};
  for (const Cell& cell : column.cells) {
    if (rows[cell.row]) candidate.cells.push_back(&cell);
  }
  return candidate;
}

bool has_number(const Candidate& candidate) {
  return std::ranges::any_of(candidate.cells, [](const Cell* cell) { return cell->value.is_number(); });
}

bool have_same_cells(const Candidate& one, const Candidate& other) {
  return std::ranges::equal(one.cells, other.cells, [](const Cell* left, const Cell* right) {
    return left->row == right->row && left->value == right->value;
  });
}

bool is_constant(const Column& column) {
  return column.cells.size() > 1 && std::ranges::all_of(column.cells, [&](const Cell& cell) {
           return cell.value == column.cells.front().value;
         });
}

// Visits the cells that two columns have in the same row.
template <typename Visit>
void for_each_pair(const Candidate& one, const Candidate& other, const Visit& visit) {
  auto match = other.cells.begin();
  for (const Cell* cell : one.cells) {
    while (match != other.cells.end() && (*match)->row < cell->row) ++match;
    if (match != other.cells.end() && (*match)->row == cell->row) visit(*cell, **match);
  }
}

// The first row in which `counter` falls while `longer` rises.
std::optional<std::size_t> restart_of(const Candidate& counter, const Candidate& longer) {
  std::optional<std::size_t> row;
  std::optional<std::pair<double, double>> before;
  for_each_pair(counter, longer, [&](const Cell& inner, const Cell& outer) {
    if (row || !inner.value.is_number() || !outer.value.is_number()) return;
    if (before && inner.value.number() < before->first && outer.value.number() > before->second)
      row = inner.row;
    before = {inner.value.number(), outer.value.number()};
  });
  return row;
}

// By more than counting from 0 and from 1 would explain.
bool lags_behind(const Candidate& counter, const Candidate& global) {
  bool lags = false;
  for_each_pair(counter, global, [&](const Cell& own, const Cell& other) {
    lags |= own.value.is_number() && other.value.is_number() && own.value.number() + 1 < other.value.number();
  });
  return lags;
}

const Candidate* with_rank(const Candidates& counters, StepRank rank) {
  const auto found =
      std::ranges::find(counters, rank, [](const Candidate& each) { return each.column->meaning.step; });
  return found == counters.end() ? nullptr : &*found;
}

class Chooser {
 public:
  Chooser(const Rows& rows, bool may_be_cut_short)
      : rows_(rows), format_(rows.format), may_be_cut_short_(may_be_cut_short) {
    const bool wants_evaluations = format_.loss && meaning_of(*format_.loss).is_evaluation;
    for (const Rows::Row& row : rows.rows()) training_.push_back(wants_evaluations || !row.is_evaluation);
  }

  std::vector<LoggedLoss> losses() const {
    if (!has_stated(format_.step, "metrics_step") || !has_stated(format_.loss, "metrics_loss")) return {};
    const Candidates counters = all_counters();
    const std::optional<Candidate> loss = choose_loss(counters);
    if (!loss) {
      explain_missing_step();
      return {};
    }
    std::vector<LoggedLoss> losses;
    const Candidate step = choose_step(counters, *loss);
    for_each_pair(step, *loss, [&](const Cell& step_cell, const Cell& loss_cell) {
      if (rows_.rows()[step_cell.row].is_inherited) return;
      refuse(fault_as_step(step_cell.value), step, step_cell);
      refuse(fault_as_loss(loss_cell.value), *loss, loss_cell);
      losses.push_back(logged_loss(step_cell.value, loss_cell.value));
    });
    return losses;
  }

 private:
  void refuse(const std::optional<std::string>& fault, const Candidate& in, const Cell& cell) const {
    if (fault) rows_.fail(cell.row, fmt::format("{}: {}", printable(in.column->name), *fault));
  }

  bool has_only_evaluations() const {
    const auto& columns = rows_.columns();
    // Lightning begins each event file with hp_metric.
    const auto is_evaluation = [](const Column& column) {
      return column.meaning.is_evaluation || column.name == "hp_metric";
    };
    return std::ranges::count(training_, true) == 0 || (std::ranges::any_of(columns, is_evaluation) &&
                                                        std::ranges::all_of(columns, [&](const Column& each) {
                                                          return is_evaluation(each) || each.meaning.step;
                                                        }));
  }

  bool has_stated(const std::optional<std::string>& name, std::string_view key) const {
    if (!name || rows_.find(*name) != nullptr) return true;
    if (may_be_cut_short_ || has_only_evaluations()) return false;
    Words names;
    for (const Column& column : rows_.columns()) names.push_back(printable(shortened(column.name, 256)));
    throw PlacedError({rows_.file}, fmt::format("no row has \"{}\", which {} names; {}", *name, key,
                                                suggest(*name, names)));
  }

  // transformers ends a run with the mean of all its losses, which it calls train_loss.
  bool is_closing_summary(const Column& column) const {
    constexpr std::string_view kName = "train_loss";
    return column.name.ends_with(kName) &&
           rows_.find(column.name.substr(0, column.name.size() - kName.size()) + "train_steps_per_second") !=
               nullptr;
  }

  bool is_loss(const Column& column) const {
    return format_.loss ? column.name == *format_.loss : column.meaning.loss && !is_closing_summary(column);
  }

  Candidates all_counters() const {
    if (format_.step) return {within(*rows_.find(*format_.step), training_)};
    Candidates counters;
    for (const Column& column : rows_.columns()) {
      const auto rank = column.meaning.step;
      if (!rank || (rank >= StepRank::kPlural && rank != StepRank::kEpoch && is_constant(column))) continue;
      Candidate counter = within(column, training_);
      if (rank <= StepRank::kPlain ? !counter.cells.empty() : has_number(counter))
        counters.push_back(std::move(counter));
    }
    return counters;
  }

  // Of the losses that share a row with a step.
  std::optional<Candidate> choose_loss(const Candidates& counters) const {
    const bool counts_steps = std::ranges::any_of(
        counters, [](const Candidate& each) { return each.column->meaning.step <= StepRank::kPlain; });
    if (auto loss = best_loss(counters, false)) return loss;
    return counts_steps ? std::nullopt : best_loss(counters, true);
  }

  std::optional<Candidate> best_loss(const Candidates& counters, bool by_epoch) const {
    RowSet counted_rows(training_.size());
    RowSet surely_steps(training_.size());  // the others may be lines of settings, where a loss is a name
    for (const Candidate& counter : counters) {
      const auto rank = counter.column->meaning.step;
      if (!format_.step && by_epoch != (rank == StepRank::kEpoch)) continue;
      for (const Cell* cell : counter.cells) {
        counted_rows[cell->row] = true;
        if (format_.step || rows_.has_fixed_columns || rank <= StepRank::kPlain)
          surely_steps[cell->row] = true;
      }
    }
    Candidates losses;
    for (const Column& column : rows_.columns()) {
      if (!is_loss(column)) continue;
      Candidate loss = within(column, counted_rows);
      const bool is_sure = format_.loss || column.meaning.loss <= LossRank::kPlain;
      if (has_number(loss) || (is_sure && !within(column, surely_steps).cells.empty()))
        losses.push_back(std::move(loss));
    }
    if (losses.empty()) return std::nullopt;
    return best(std::move(losses), &Meaning::loss, "the training loss", "metrics_loss");
  }

  Candidate choose_step(const Candidates& all, const Candidate& loss) const {
    if (format_.step) return all.front();
    RowSet with_loss(training_.size());
    for (const Cell* cell : loss.cells) with_loss[cell->row] = true;
    Candidates counters;
    for (const Candidate& each : all) {
      if (Candidate counter = within(*each.column, with_loss); !counter.cells.empty())
        counters.push_back(std::move(counter));
    }
    const Candidate* exact = with_rank(counters, StepRank::kExact);
    const Candidate* global = with_rank(counters, StepRank::kGlobal);
    const Candidate* epoch = with_rank(counters, StepRank::kEpoch);
    if (exact != nullptr) {
      const bool is_within_epoch = global != nullptr && (epoch != nullptr ? lags_behind(*exact, *global)
                                                                          : !!restart_of(*exact, *global));
      return is_within_epoch ? *global : *exact;
    }
    Candidate step = best(counters, &Meaning::step, "the step", "metrics_step");
    if (const auto row = epoch != nullptr ? restart_of(step, *epoch) : std::nullopt) {
      rows_.fail(*row,
                 fmt::format("{} starts again when {} rises, so neither counts the steps of the run; log "
                             "a global_step, or set metrics_step",
                             quoted_name(*step.column), quoted_name(*epoch->column)));
    }
    return step;
  }

  template <typename Rank>
  Candidate best(Candidates candidates, Rank Meaning::* field, std::string_view what,
                 std::string_view key) const {
    const auto rank_of = [&](const Candidate& each) { return each.column->meaning.*field; };
    const Rank top = rank_of(*std::ranges::min_element(candidates, {}, rank_of));
    std::erase_if(candidates, [&](const Candidate& each) { return rank_of(each) != top; });
    const Candidate& first = candidates.front();
    if (std::ranges::all_of(candidates, [&](const Candidate& each) { return have_same_cells(first, each); }))
      return first;
    Words names;
    for (const Candidate& each : candidates) names.push_back(quoted_name(*each.column));
    throw AmbiguousColumns(
        {rows_.file}, fmt::format("{} could be any of {}; set {} in the trainer file to one of them", what,
                                  join_some(names, kMostListed), key));
  }

  void explain_missing_step() const {
    if (may_be_cut_short_ || !(rows_.has_fixed_columns || format_.loss)) return;
    const auto loss = std::ranges::find_if(rows_.columns(), [&](const Column& column) {
      return is_loss(column) && !within(column, training_).cells.empty() &&
             (format_.loss || column.meaning.loss <= LossRank::kPlain ||
              has_number(within(column, training_)));
    });
    if (loss == rows_.columns().end()) return;
    Words names;
    for (const Column& column : rows_.columns()) names.push_back(quoted_name(column));
    throw PlacedError({rows_.file},
                      fmt::format("no row has a step beside {}; the columns are {}; log the step, or set "
                                  "metrics_step in the trainer file",
                                  quoted_name(*loss), join_some(names, kMostListed)));
  }

  const Rows& rows_;
  const LogFormat& format_;
  bool may_be_cut_short_;
  RowSet training_;
};

}  // namespace

std::vector<LoggedLoss> training_losses(const Rows& rows, bool may_be_cut_short) {
  return Chooser(rows, may_be_cut_short).losses();
}

}  // namespace ckptcheck::metrics
