#include "harness/audit/lineage.h"

#include <algorithm>
#include <cmath>

#include "harness/audit/order.h"

namespace ckptcheck::audit {
namespace {

// An export may hold the best weights under the last step.
bool is_evidence(const Row& row) {
  if (!row.facts || row.condition == Condition::kDamaged || row.condition == Condition::kNotFinite)
    return false;
  return row.facts->has_training_state || !row.save.name.numbers.empty();
}

bool is_same_moment(const Row& a, const Row& b) {
  const Snapshot& first = a.facts->snapshot;
  const Snapshot& second = b.facts->snapshot;
  if (a.save.series == b.save.series && a.save.name.numbers != b.save.name.numbers) return false;
  if (first.step && second.step) return first.step == second.step;
  return first.weights == second.weights || (first.epoch && first.epoch == second.epoch) ||
         (a.save.series == b.save.series && !a.save.name.numbers.empty());
}

// Whether the number in its name is its step or its epoch, or a framework or a word says that it counts
// saves.
bool is_named_by_progress(const Row& row) {
  const Name& name = row.save.name;
  const Snapshot& snapshot = row.facts->snapshot;
  const auto number = static_cast<double>(name.numbers.empty() ? 0 : name.numbers.back());
  const auto is_near = [&](double value) { return number > 1 && std::abs(value - number) <= 1; };
  return name.is_counted || is_near(static_cast<double>(snapshot.step.value_or(0))) ||
         is_near(snapshot.epoch.value_or(0));
}

// Folds, seeds and the members of an ensemble are often called 0, 1, 2, and all end at the same step.
bool numbers_runs(const Rows& rows) {
  const Name& name = rows[0]->save.name;
  if (name.series == "# ")
    return std::ranges::none_of(rows, [](const Row* row) { return is_named_by_progress(*row); });
  const Snapshot& first = rows[0]->facts->snapshot;
  const bool is_level = std::ranges::all_of(rows, [&](const Row* row) {
    return row->facts->snapshot.step == first.step && row->facts->snapshot.epoch == first.epoch;
  });
  const auto count_of = [](const Row* row) {
    const auto& counters = row->facts->snapshot.counters;
    return counters.empty() ? 0 : counters.begin()->second.count;
  };
  return is_level &&
         (first.step || first.epoch ||
          (!name.is_counted && count_of(rows.front()) == count_of(rows.back()))) &&
         !name.step && !name.epoch;
}

bool has_same_model(const Row& a, const Row& b) {
  return a.facts->weight_elements == b.facts->weight_elements || a.is_faulty() || b.is_faulty();
}

// Without a counter that both have, its place would rest on the very counts that are to be judged.
bool can_join(const Row& single, const Rows& rows) {
  const Snapshot& own = single.facts->snapshot;
  const Snapshot& other = rows.back()->facts->snapshot;
  return has_same_model(single, *rows.back()) &&
         ((own.step && other.step) || (own.epoch && other.epoch && !other.step));
}

void insert(Row* single, Rows& rows) {
  if (std::ranges::any_of(rows, [&](const Row* each) {
        return is_same_moment(*each, *single) ||
               each->facts->snapshot.weights == single->facts->snapshot.weights;
      }))
    return;
  rows.insert(std::ranges::find_if(rows, [&](const Row* each) { return is_later(*each, *single); }), single);
}

void add_lineages(const Rows& rows, std::vector<Lineage>& lineages) {
  const bool is_one_run = std::ranges::any_of(
      rows, [](const Row* row) { return row->save.name.numbers.empty() || is_named_by_progress(*row); });
  bool is_forked = false;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    // Of epoch=3.ckpt and epoch=3-v1.ckpt, the second is the later attempt.
    if (i + 1 < rows.size() && is_same_moment(*rows[i], *rows[i + 1])) {
      is_forked |= rows[i]->facts->snapshot.weights != rows[i + 1]->facts->snapshot.weights;
      continue;
    }
    if (lineages.empty() || lineages.back().rows.empty() ||
        std::ranges::find(rows, lineages.back().rows.back()) == rows.end() ||
        !has_same_model(*lineages.back().rows.back(), *rows[i]))
      lineages.emplace_back();
    Lineage& lineage = lineages.back();
    Snapshot& snapshot = lineage.history.snapshots.emplace_back(rows[i]->facts->snapshot);
    snapshot.name = rows[i]->name;
    snapshot.path = rows[i]->save.path.string();
    snapshot.series = rows[i]->save.series;
    snapshot.modified = rows[i]->listing.modified;
    snapshot.may_be_unrelated =
        is_forked || !is_one_run || snapshot.is_of_another_attempt ||
        (!lineage.rows.empty() && lineage.rows.back()->save.name.version != rows[i]->save.name.version);
    lineage.rows.push_back(rows[i]);
  }
}

}  // namespace

std::vector<Lineage> lineages_of(const std::vector<Rows>& series) {
  std::vector<Rows> groups;
  Rows singles;
  for (Rows rows : series) {
    std::erase_if(rows, [](const Row* row) { return !is_evidence(*row); });
    if (rows.empty()) continue;
    const Name& name = rows[0]->save.name;
    if (name.numbers.empty() || name.is_tagged) {
      singles.insert(singles.end(), rows.begin(), rows.end());
    } else if (numbers_runs(rows)) {
      for (Row* row : rows) groups.push_back({row});
    } else {
      groups.push_back(std::move(rows));
    }
  }
  // a_last.pt belongs with a_5.pt, and not with b_5.pt.
  for (Row* single : singles) {
    std::vector<Rows*> fitting;
    for (Rows& rows : groups) {
      if (rows[0]->save.name.words == single->save.name.words &&
          rows.back()->facts->has_training_state == single->facts->has_training_state &&
          can_join(*single, rows))
        fitting.push_back(&rows);
    }
    if (fitting.empty() && groups.size() == 1 && single->save.name.words.empty() &&
        can_join(*single, groups[0]))
      fitting.push_back(groups.data());
    fitting.empty() ? groups.push_back({single}) : insert(single, *fitting[0]);
  }
  std::vector<Lineage> lineages;
  for (const Rows& rows : groups) add_lineages(rows, lineages);
  return lineages;
}

bool continue_lineage(Lineage& later, std::optional<std::int64_t> later_start, const Lineage& earlier,
                      std::optional<std::int64_t> earlier_start) {
  const Row& own = *later.rows.front();
  const std::optional<std::int64_t> first = own.facts->snapshot.step;
  if (!first || !has_same_model(own, *earlier.rows.back()) ||
      own.facts->hyperparameters != earlier.rows.back()->facts->hyperparameters)
    return false;
  const bool is_logged = later_start && earlier_start;
  if (is_logged ? *later_start <= *earlier_start : first <= earlier.history.snapshots.back().step)
    return false;
  // A log counts its steps from 0, so its first is at least the step of the checkpoint that was resumed.
  const std::int64_t last_inherited = std::min(*first - 1, is_logged ? *later_start : *first);
  const auto count = std::ranges::count_if(earlier.history.snapshots,
                                           [&](const Snapshot& each) { return each.step <= last_inherited; });
  if (count == 0) return false;
  Snapshot& resumed = later.history.snapshots.front();
  resumed.follows_a_restart = is_logged;
  resumed.may_be_unrelated |= !is_logged;
  later.history.snapshots.insert(later.history.snapshots.begin(), earlier.history.snapshots.begin(),
                                 earlier.history.snapshots.begin() + count);
  later.rows.insert(later.rows.begin(), earlier.rows.begin(), earlier.rows.begin() + count);
  for (Snapshot& snapshot : later.history.snapshots)
    snapshot.series = fs::path(snapshot.series).filename().string();
  return true;
}

bool share_trainers_log(Row& older, Row& newer, const std::vector<LoggedLoss>& log) {
  Facts& facts = *older.facts;
  const std::size_t last = facts.losses.size() - 1;
  if (last < log.size() && log[last].step == facts.losses[last].step &&
      log[last].loss != facts.losses[last].loss && std::isfinite(log[last].loss)) {
    newer.facts->snapshot.is_of_another_attempt = true;
    return false;
  }
  facts.losses = std::vector<LoggedLoss>();
  facts.learning_rates = std::vector<LoggedLoss>();
  return true;
}

}  // namespace ckptcheck::audit
