#include "harness/explain/divergence_timeline.h"

#include <algorithm>

#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

// Of a long run, the moments this close to a cut or to the first difference are kept.
constexpr std::ptrdiff_t kMostMoments = 120;
constexpr std::ptrdiff_t kNear = 25;

struct Column {
  std::string_view kind;  // "step", "resume" or "end"
  std::int64_t step = 0;
  std::optional<double> loss, control_loss;
  std::set<Component> seen;
  std::map<Component, std::string> differs;

  bool loss_differs() const { return loss && control_loss && !(Value(*loss) == Value(*control_loss)); }
  bool diverges() const { return !differs.empty() || loss_differs(); }
};

using Columns = std::vector<Column>;

void note_shared(const State& a, const State& b, Column& column) {
  for (const auto& [component, tree] : a) {
    if (b.contains(component)) column.seen.insert(component);
  }
}

Columns traced(const RankComparison& comparison, const Lineage& runs) {
  const History& actual = comparison.actual;
  const History& expected = comparison.expected;
  Columns columns;
  for (std::size_t i = 0; i < std::max(actual.steps.size(), expected.steps.size()); ++i) {
    const Step* own = i < actual.steps.size() ? actual.steps[i] : nullptr;
    const Step* other = i < expected.steps.size() ? expected.steps[i] : nullptr;
    const auto update = static_cast<std::int64_t>(i + 1);
    const bool in_step = actual.steps.size() == expected.steps.size();
    Column& column = columns.emplace_back(Column{"step", in_step ? step_of(runs, update) : update});
    if (own != nullptr) column.loss = own->loss;
    if (other != nullptr) column.control_loss = other->loss;
    if (own == nullptr || other == nullptr) continue;
    note_shared(own->inputs, other->inputs, column);
    column.seen.erase(Component::kOptimizer);  // its settings say nothing of its moments
    note_shared(own->after.state, other->after.state, column);
    if (own->gradients && other->gradients) column.seen.insert(Component::kGradients);
  }
  columns.push_back({"end", runs.back()->stop});
  if (actual.end != nullptr && expected.end != nullptr && actual.steps.size() == expected.steps.size()) {
    note_shared(actual.end->state, expected.end->state, columns.back());
    // What the judge lets pass at the end need not be equal.
    for (const Divergence& each : compare_states(actual.end->state, expected.end->state, 0, Phase::kEnd))
      columns.back().seen.erase(each.component);
  }
  for (const Divergence& each : comparison.exact) {
    const bool is_the_loss = each.phase == Phase::kGradients && each.differences.front().key == "loss";
    if (each.phase == Phase::kStart || is_the_loss) continue;
    Column& column = each.phase == Phase::kEnd ? columns.back() : columns.at(each.step - 1);
    column.differs.emplace(each.component, summarise(each.differences));
  }
  std::int64_t cut = 0;
  for (std::size_t link = 1; link < runs.size(); ++link) {
    cut += runs[link - 1]->updates();
    columns.insert(columns.begin() + cut++, {"resume", runs[link]->start});
  }
  return columns;
}

Columns untraced(const Lineage& runs, const Record& control) {
  std::map<std::pair<std::int64_t, bool>, Column> by_step;
  const auto at = [&](std::int64_t step) -> Column& {
    return by_step.try_emplace({step, false}, Column{"step", step}).first->second;
  };
  for (const LoggedLoss& each : control.metrics) at(each.step).control_loss = each.loss;
  for (const Record* run : runs) {
    for (const LoggedLoss& each : run->metrics) at(each.step).loss = each.loss;
    if (run != runs.front()) by_step[{run->start, true}] = {"resume", run->start};
  }
  Columns columns;
  for (auto& [step, column] : by_step) columns.push_back(std::move(column));
  columns.push_back({"end", runs.back()->stop});
  return columns;
}

// What a resume lost shows at its cut, and what only the last checkpoint shows, at the end.
void add_findings(const Findings& findings, Columns& columns) {
  const bool diverges = std::any_of(columns.begin(), columns.end(), std::mem_fn(&Column::diverges));
  for (const Finding& finding : findings) {
    const auto cut = std::find_if(columns.begin(), columns.end(), [&](const Column& each) {
      return each.kind == "resume" && each.step == finding.step;
    });
    if (!finding.component || (finding.code == "diverged" ? diverges : cut == columns.end())) continue;
    (finding.code == "diverged" ? columns.back() : *cut).differs.emplace(*finding.component, finding.message);
  }
}

Value to_value(const Column& column) {
  Value value = Value::Table{{"kind", column.kind}, {"step", column.step}};
  if (column.loss) value["loss"] = *column.loss;
  if (column.control_loss) value["control_loss"] = *column.control_loss;
  Value::List equal;
  Value::Table differs;
  for (const Component component : column.seen) {
    if (!column.differs.contains(component)) equal.emplace_back(name_of(component));
  }
  if (column.loss && column.control_loss && !column.loss_differs()) equal.emplace_back("loss");
  for (const auto& [component, how] : column.differs)
    differs.push_back({std::string(name_of(component)), how});
  if (column.loss_differs())
    differs.push_back({"loss", fmt::format("{} instead of {}", *column.loss, *column.control_loss)});
  value["equal"] = equal;
  value["differs"] = differs;
  return value;
}

}  // namespace

Value divergence_timeline(const Judgement& judgement, const Trial& trial, const Findings& findings) {
  const Record& whole = trial.whole();
  const Lineage& runs = trial.runs;
  if (judgement.ranks.empty() && whole.metrics.empty()) return {};

  const std::size_t rank = judgement.grounds.front().rank.value_or(0);
  Columns columns = judgement.ranks.empty() ? untraced(runs, whole) : traced(judgement.ranks.at(rank), runs);
  add_findings(findings, columns);

  std::vector<std::ptrdiff_t> marks{
      std::find_if(columns.begin(), columns.end(),
                   [](const Column& each) { return each.kind == "step" && each.diverges(); }) -
      columns.begin()};
  for (std::ptrdiff_t i = 0; i < std::ssize(columns); ++i) {
    if (columns[i].kind == "resume") marks.push_back(i);
  }
  Value::List moments;
  std::int64_t omitted = 0;
  for (std::ptrdiff_t i = 0; i < std::ssize(columns); ++i) {
    const auto is_near = [&](std::ptrdiff_t mark) { return std::abs(i - mark) <= kNear; };
    if (std::ssize(columns) <= kMostMoments || columns[i].kind == "end" ||
        std::any_of(marks.begin(), marks.end(), is_near)) {
      Value& moment = moments.emplace_back(to_value(columns[i]));
      if (omitted > 0) moment["omitted_before"] = omitted;
      omitted = 0;
    } else {
      ++omitted;
    }
  }
  return Value::Table{{"run", runs.back()->name}, {"control", whole.name}, {"moments", moments}};
}

}  // namespace ckptcheck
