#include "harness/audit/order.h"

#include <algorithm>
#include <cmath>

namespace ckptcheck::audit {
namespace {

using Measure = std::optional<double>;

Measure measure_of(std::optional<std::int64_t> count) {
  return count ? Measure(static_cast<double>(*count)) : std::nullopt;
}

Measure step_of(const Row& row) {
  return measure_of(row.facts && row.facts->snapshot.step ? row.facts->snapshot.step : row.save.name.step);
}
Measure epoch_of(const Row& row) {
  return row.facts && row.facts->snapshot.epoch ? row.facts->snapshot.epoch : measure_of(row.save.name.epoch);
}

std::optional<std::int64_t> count_of(const Row& row, Component component) {
  std::optional<std::int64_t> highest;
  if (!row.facts) return highest;
  for (const auto& [key, counter] : row.facts->snapshot.counters) {
    if (counter.component == component) highest = std::max(highest, std::optional(counter.count));
  }
  return highest;
}

Measure updates_of(const Row& row) { return measure_of(count_of(row, Component::kOptimizer)); }

// 0 if they are equal, or if one is unknown.
int compare(Measure a, Measure b) { return !a || !b || *a == *b ? 0 : *a > *b ? 1 : -1; }

Rows opened(const Rows& series) {
  Rows rows = series;
  std::erase_if(rows, [](const Row* row) { return !row->facts; });
  return rows;
}

// Whether the bare number of its name is its step.
bool is_named_by_step(const Row& row) {
  const Name& name = row.save.name;
  if (name.numbers.empty() || name.step || name.epoch || !row.facts) return false;
  const Snapshot& snapshot = row.facts->snapshot;
  const std::int64_t number = name.numbers.back();
  return number > 1 &&
         (snapshot.step ? std::abs(*snapshot.step - number) <= 1
                        : count_of(row, Component::kOptimizer) == number ||
                              (count_of(row, Component::kSchedule) == number && !snapshot.epoch &&
                               row.facts->framework != Framework::kAccelerate));
}

// A step that counts within its epoch is behind the optimizer's count by a whole number of epochs in every
// checkpoint. One that a restart has lost is behind only from there on.
void count_steps_across_epochs(const Rows& rows) {
  const auto has_all = [](const Row* row) {
    return row->facts->snapshot.step && epoch_of(*row) && updates_of(*row);
  };
  if (rows.size() < 2 || !std::ranges::all_of(rows, has_all)) return;
  const auto epoch = [](const Row* row) { return epoch_of(*row).value(); };
  const auto behind = [](const Row* row) { return updates_of(*row).value() - step_of(*row).value(); };
  const auto [first, last] = std::ranges::minmax(rows, {}, epoch);
  if (epoch(first) == epoch(last)) return;
  const double length = (behind(last) - behind(first)) / (epoch(last) - epoch(first));
  const double offset = behind(first) - (length * epoch(first));
  // Steps and epochs may each count from 0 or from 1.
  const bool starts_at_zero = offset == 0 || offset == 1 || offset == -length || offset == 1 - length;
  const auto fits = [&](const Row* row) {
    return behind(row) == (length * epoch(row)) + offset && step_of(*row) <= length;
  };
  if (length < 1 || !starts_at_zero || !std::ranges::all_of(rows, fits)) return;
  for (Row* row : rows) row->facts->snapshot.step = count_of(*row, Component::kOptimizer);
}

}  // namespace

bool is_later(const Row& a, const Row& b) {
  const int steps = compare(step_of(a), step_of(b));
  const int epochs = compare(epoch_of(a), epoch_of(b));
  const int updates = compare(updates_of(a), updates_of(b));
  // A step may count within its epoch, and either counter may have been lost.
  if (steps * epochs < 0 && updates != 0) return updates > 0;
  if (steps != 0 || epochs != 0) return (steps != 0 ? steps : epochs) > 0;
  const bool has_a_best =
      a.name.find("best") != std::string::npos || b.name.find("best") != std::string::npos;
  const bool is_level = (step_of(a) && step_of(b)) || (updates_of(a) && updates_of(b) && updates == 0) ||
                        (epoch_of(a) && epoch_of(b) && updates == 0 && has_a_best);
  if (!is_level) {
    // A count that a restart has reset says too little, so the times are trusted where they are far apart.
    constexpr double kLongerThanACopy = 3600;
    const double newer_by = a.listing.modified - b.listing.modified;
    return updates != 0 && std::abs(newer_by) < kLongerThanACopy ? updates > 0 : newer_by > 0;
  }
  // Of two saves of one step, the one with a number is not overwritten by the next.
  const auto rank = [](const Row& row) {
    return std::tuple(!row.save.name.numbers.empty(), row.save.name.version,
                      row.name.find("best") == std::string::npos, row.listing.modified);
  };
  return rank(a) > rank(b);
}

void sort_by_name(Rows& series) {
  std::ranges::sort(series, {}, [](const Row* row) {
    return std::tie(row->save.name.numbers, row->save.name.version, row->listing.modified, row->name);
  });
}

bool names_give_order(const Rows& series, const Row& newest) {
  constexpr std::int64_t kLongestRing = 3;
  const Name& name = newest.save.name;
  if (name.step || name.epoch || is_named_by_step(newest)) return true;
  if (name.numbers.empty()) return false;
  const Measure epoch = epoch_of(newest);
  if (epoch && name.numbers[0] >= kLongestRing &&
      std::abs(*epoch - static_cast<double>(name.numbers[0])) <= 1)
    return true;
  return !step_of(newest) && !epoch && std::ranges::all_of(series, [&](const Row* other) {
    return other->save.name.numbers >= name.numbers || other->listing.modified < newest.listing.modified;
  });
}

void sort_by_contents(Rows& series) {
  const Rows rows = opened(series);
  count_steps_across_epochs(rows);
  for (const auto measure : {step_of, epoch_of, updates_of}) {
    if (!std::ranges::all_of(rows, [&](const Row* row) { return measure(*row).has_value(); })) continue;
    Rows sorted = rows;
    std::ranges::stable_sort(sorted, {}, [&](const Row* row) { return *measure(*row); });
    if (sorted.size() > 1 && measure(*sorted.front()) == measure(*sorted.back())) continue;
    // An optimizer's count also falls when it is lost, so the times must agree with it.
    const bool has_times_against = std::ranges::adjacent_find(sorted, [](const Row* a, const Row* b) {
                                     return a->listing.modified >= b->listing.modified;
                                   }) != sorted.end();
    if (measure == updates_of && has_times_against) return;
    auto next = sorted.begin();
    for (Row*& row : series) {
      if (row->facts) row = *next++;
    }
    return;
  }
}

void assign_steps(const Rows& series) {
  const Rows rows = opened(series);
  count_steps_across_epochs(rows);
  // A key such as `steps` that never changes is a setting.
  const bool is_constant =
      rows.size() > 1 && rows.front()->save.name.numbers != rows.back()->save.name.numbers &&
      rows.front()->facts->snapshot.weights != rows.back()->facts->snapshot.weights &&
      rows.front()->facts->framework == Framework::kNone && rows.front()->save.name.is_counted &&
      count_of(*rows.front(), Component::kOptimizer) != count_of(*rows.back(), Component::kOptimizer) &&
      std::ranges::all_of(
          rows, [&](const Row* row) { return row->facts->snapshot.step == rows[0]->facts->snapshot.step; });
  for (Row* row : rows) {
    if (is_constant) row->facts->snapshot.step.reset();
  }
  const bool numbers_are_steps =
      std::ranges::any_of(rows, [](const Row* row) { return is_named_by_step(*row); });
  const bool counts_agree =
      !rows.empty() && count_of(*rows[0], Component::kOptimizer) == count_of(*rows[0], Component::kSchedule);
  bool counts_rise = true;
  std::optional<std::int64_t> last_updates;
  for (Row* row : series) {
    const Name& name = row->save.name;
    const bool has_a_step =
        !name.numbers.empty() && !name.epoch &&
        (numbers_are_steps || row->save.path.filename().string().find("checkpoint-") != std::string::npos);
    row->step = name.step || !has_a_step ? name.step : name.numbers.back();
    if (!row->facts) continue;
    Snapshot& snapshot = row->facts->snapshot;
    if (!snapshot.step && (name.step || numbers_are_steps)) snapshot.step = row->step;
    snapshot.epoch = epoch_of(*row);
    const auto updates = std::max(count_of(*row, Component::kOptimizer),
                                  counts_agree ? count_of(*row, Component::kSchedule) : std::nullopt);
    // Once the optimizer has been lost, its count is not the step.
    counts_rise = counts_rise && (!updates || updates > last_updates);
    last_updates = std::max(last_updates, updates);
    row->step = snapshot.step ? snapshot.step : updates && counts_rise ? updates : row->step;
  }
}

}  // namespace ckptcheck::audit
