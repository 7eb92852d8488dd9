#include "harness/audit/selection.h"

#include <algorithm>
#include <ranges>

#include "harness/audit/order.h"
#include "harness/audit/reading.h"
#include "harness/audit/siblings.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

// Such as last.pt or final.pt. Its siblings are the numbered checkpoints of the same model.
Findings missing_beside(Row& row, const std::vector<Rows>& run) {
  if (!row.facts->has_training_state) return {};
  for (const Rows& series : run) {
    if (series[0]->save.name.numbers.empty() || series[0]->save.name.words != row.save.name.words) continue;
    const auto newest =
        std::find_if(series.rbegin(), series.rend(), [](const Row* each) { return each->facts.has_value(); });
    if (newest == series.rend() || (*newest)->facts->weight_elements != row.facts->weight_elements) continue;
    Findings missing = missing_state({*newest, &row}, 1);
    // What the numbered ones have in their names, or began to save later, is not missing.
    std::erase_if(missing, [&](const Finding& each) {
      return each.component == Component::kStep ||
             (each.component == Component::kEma && is_later(**newest, row));
    });
    return missing;
  }
  return {};
}

}  // namespace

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

Findings Selector::missing_in(const Rows& series, std::size_t index) {
  const Facts& facts = *series[index]->facts;
  Findings missing = missing_files(series, index);
  // These two keep each part in a file of its own.
  if (!missing.empty() || facts.framework == Framework::kTrainer || facts.framework == Framework::kAccelerate)
    return missing;
  for (std::size_t i = index; i-- > 0;) {
    read(*series[i], Depth::kKeys);
    const std::optional<Facts>& earlier = series[i]->facts;
    if (earlier && (facts.components.contains(Component::kOptimizer) ||
                    earlier->components.contains(Component::kOptimizer)))
      break;
  }
  return missing_state(series, index);
}

// A GAN may save each of its models with its own optimizer, and needs both files to resume.
Findings Selector::missing_model(const std::vector<Rows>& run, const Rows& series, std::size_t index) {
  Row& row = *series[index];
  if (index == 0 || !row.facts->has_training_state || row.save.name.role != Role::kModel) return {};
  for (const Rows& other : run) {
    if (&other == &series || other[0]->save.name.role != Role::kModel) continue;
    Row* earlier = file_of_same_save(other, *series[index - 1]);
    Row* before_that = index > 1 ? file_of_same_save(other, *series[index - 2]) : earlier;
    if (earlier == nullptr || before_that == nullptr) continue;
    read(*earlier, Depth::kKeys);
    if (!earlier->facts) earlier = before_that;
    read(*earlier, Depth::kKeys);
    if (!earlier->facts || !earlier->facts->has_training_state ||
        earlier->facts->weight_elements == row.facts->weight_elements)
      continue;
    Row* partner = file_of_same_save(other, row);
    if (partner != nullptr) read(*partner, Depth::kAll);
    if (partner != nullptr && partner->is_unsettled()) {
      pass_over(row, Condition::kBeingWritten,
                fmt::format("it goes with {}, which is changing", partner->name));
      return {};
    }
    if (Findings missing = missing_partner(*earlier, partner); !missing.empty()) return missing;
  }
  return {};
}

void Selector::settle(const std::vector<Rows>& run, const Rows& series, std::size_t index) {
  Row& row = *series[index];
  if (!settled_.insert(&row).second) return;
  read(row, Depth::kAll);
  if (!row.facts || row.facts->is_export_by_design ||
      (row.condition != Condition::kComplete && row.condition != Condition::kWeightsOnly))
    return;
  const Name& name = row.save.name;
  Findings missing = missing_for_framework(row);
  if (missing.empty() && name.numbers.empty()) {
    missing = missing_beside(row, run);
    // Only last.pt and its like promise all that a resume needs.
    if (!missing.empty() && !any_glob_matches({"*last *", "*latest *"}, name.series)) {
      row.condition = Condition::kExport;
      row.notes.push_back(missing[0].message);
      return;
    }
  } else if (missing.empty()) {
    missing = missing_in(series, index);
    if (missing.empty()) missing = missing_model(run, series, index);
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
    settle(series, series[*best], --left[*best]);
    if (row.condition == Condition::kComplete) return &row;
  }
}

}  // namespace ckptcheck::audit
