#include "harness/audit/selection.h"

#include <algorithm>
#include <ranges>

#include "harness/audit/order.h"
#include "harness/audit/reading.h"
#include "harness/audit/siblings.h"

namespace ckptcheck::audit {

void Selector::read(Row& row, Depth depth, const std::string& count) {
  if (row.depth < depth)
    read_row(row, depth, being_written_, progress_(fmt::format("reading {}{},", printable(row.name), count)));
}

bool Selector::holds_checkpoints(const Rows& series) {
  constexpr std::size_t kMostProbes = 3;
  const Likelihood likelihood = series.back()->save.name.likelihood;
  if (likelihood == Likelihood::kSure) return true;
  bool has_other_contents = false;
  std::size_t probes = 0;
  for (Row* row : series | std::views::reverse) {
    if (probes++ == kMostProbes) break;
    read(*row, Depth::kKeys);
    if (!row->facts) continue;
    const std::set<Component>& components = row->facts->components;
    if (row->facts->has_layers || components.contains(Component::kOptimizer) ||
        (row->facts->has_training_state && components.contains(Component::kWeights)))
      return true;
    has_other_contents = true;
  }
  return !has_other_contents && likelihood == Likelihood::kLikely;
}

void Selector::put_in_order(Rows& series) {
  for (Row* row : series | std::views::reverse) {
    read(*row, Depth::kKeys);
    if (!row->facts) continue;
    if (names_give_order(series, *row)) return;
    break;
  }
  for (Row* row : series) read(*row, Depth::kKeys);
  sort_by_contents(series);
}

void Selector::settle(const Rows& series, std::size_t index) {
  Row& row = *series[index];
  if (!settled_.insert(&row).second) return;
  read(row, Depth::kAll);
  if (!row.facts || row.facts->is_export_by_design ||
      (row.condition != Condition::kComplete && row.condition != Condition::kWeightsOnly))
    return;
  // last.ckpt and last-v1.ckpt are no series.
  if (row.save.name.numbers.empty()) return;
  Findings missing = missing_files(series, index);
  // These two keep each part in a file of its own.
  if (missing.empty() && row.facts->framework != Framework::kTrainer &&
      row.facts->framework != Framework::kAccelerate) {
    bool has_earlier = false;
    for (std::size_t i = index; i-- > 0 && !has_earlier;) {
      read(*series[i], Depth::kKeys);
      has_earlier = series[i]->facts.has_value();
    }
    missing = missing_state(series, index);
  }
  if (missing.empty()) return;
  row.condition = Condition::kIncomplete;
  row.findings.insert(row.findings.begin(), missing.begin(), missing.end());
}

const Row* Selector::choose(std::vector<Rows>& series) {
  std::vector<std::size_t> left;
  for (Rows& rows : series) {
    put_in_order(rows);
    left.push_back(rows.size());
  }
  while (true) {
    std::optional<std::size_t> best;
    const auto head = [&](std::size_t i) -> Row& { return *series[i][left[i] - 1]; };
    for (std::size_t i = 0; i < series.size(); ++i) {
      for (; left[i] > 0; --left[i]) {
        read(head(i), Depth::kKeys);
        if (head(i).condition == Condition::kComplete) break;
      }
      if (left[i] > 0 && (!best || is_later(head(i), head(*best)))) best = i;
    }
    if (!best) return nullptr;
    const Row& row = head(*best);
    settle(series[*best], --left[*best]);
    if (row.condition == Condition::kComplete) return &row;
  }
}

}  // namespace ckptcheck::audit
