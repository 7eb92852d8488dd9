#include "harness/sweep/sweep_tally.h"

#include <algorithm>

#include "harness/explain/findings.h"

namespace ckptcheck {
namespace {

// Each takes a whole timeout.
constexpr int kMostHangs = 3;

std::string harm_of(const StateResult& result) {
  switch (result.outcome) {
    case Outcome::kSilentlyWrong:
      return "Training goes on from a state that the run never had, and exits with code 0.";
    case Outcome::kNothingRecoverable:
      return "No whole checkpoint is left, so all training so far is lost.";
    case Outcome::kGoodCheckpointUnused:
      return fmt::format("Every restart fails until someone steps in, although {} is whole.",
                         result.good.value_or("a checkpoint"));
    case Outcome::kLostFinishedWork:
      return "Steps that were saved are made again.";
    default:
      return "Nobody learns of the failure until a resume needs what was lost.";
  }
}

Component component_of(const StateResult& result) {
  if (result.outcome == Outcome::kSilentlyWrong)
    return result.recovery.finding.component.value_or(Component::kOther);
  const bool wrong_step =
      result.outcome == Outcome::kGoodCheckpointUnused || result.outcome == Outcome::kLostFinishedWork;
  return wrong_step ? Component::kStep : Component::kOther;
}

// The worst outcome, by the simplest way.
auto rank_of(const Example& example) {
  const crash::Recipe& recipe = example.recipe;
  return std::tuple(example.result.outcome, recipe.losses.size(), recipe.torn, recipe.after);
}

}  // namespace

bool SweepTally::wants_more() const {
  const bool has_enough = runs_.setup().sweeps.stops_at_failure && !groups_.empty();
  return sweep_.states.size() < sweep_.budget && hangs_ < kMostHangs && !has_enough;
}

void SweepTally::add(std::string name, std::size_t after, std::string harm, const StateResult& result) {
  sweep_.states.push_back({std::move(name), after, result.outcome, std::move(harm)});
  hangs_ += result.recovery.kind == Recovery::Kind::kHung ? 1 : 0;
  if (result.outcome == Outcome::kUndecided && !undecided_) undecided_ = result.recovery.finding;
}

bool SweepTally::explain(Example example) {
  sweep_.states.back().cause = example.cause.name;
  Group& group = groups_[example.cause.name];
  const bool is_best = group.counts.empty() || rank_of(example) < rank_of(group.example);
  ++group.counts[example.result.outcome];
  if (example.recipe.losses.size() <= 1 && !contains(group.files, example.cause.file))
    group.files.push_back(example.cause.file);
  if (is_best) group.example = std::move(example);
  return is_best;
}

Finding SweepTally::finding_for(const Group& group) const {
  const Example& example = group.example;
  const StateResult& result = example.result;
  Finding finding{
      .code = std::string(name_of(result.outcome)),
      .message = fmt::format("{}. Of {}: {}.", example.cause.what,
                             counted(std::ssize(sweep_.states), "state"), show_outcomes(group.counts)),
      .why = harm_of(result),
      .remedy = example.cause.remedy,
      .facts = result.recovery.finding.facts,
      .step = sweep_.new_step,
      .key = example.cause.file,
      .component = component_of(result)};
  if (result.recovery.finding.code == "diverged" && result.outcome == Outcome::kSilentlyWrong)
    finding.remedy += " If what differs is no training state, list it under `ignore` in the trainer file.";
  Words files = group.files;
  std::sort(files.begin(), files.end());
  Value& facts = finding.facts;
  facts["cause"] = example.cause.name;
  facts["files"] = Value::list_of(files);
  for (const auto& [outcome, count] : group.counts) facts["outcomes"][name_of(outcome)] = count;
  facts["state"] = example.recipe.text();
  facts["operations"] = Value::list_of(example.story);
  facts["resume"] = result.recovery.finding.message;
  facts["rebuild"] = shell_line({runs_.setup().bin / "ckptcheck", "rebuild", example.recording,
                                 example.recipe.text(), runs_.folder() / "out"});
  return finding;
}

void SweepTally::fill(const std::function<void()>& try_states, Verdict& verdict) {
  try {
    try_states();
  } catch (const Unproven&) {
    if (interrupt_signal() != 0 && !groups_.empty()) conclude(verdict);
    throw;
  }
  conclude(verdict);
}

void SweepTally::conclude(Verdict& verdict) {
  std::vector<const Group*> groups;
  groups.reserve(groups_.size());
  for (const auto& [name, group] : groups_) groups.push_back(&group);
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group* a, const Group* b) { return rank_of(a->example) < rank_of(b->example); });
  sweep_.confirmed = !groups.empty() && interrupt_signal() == 0;
  std::set<Outcome> tried;
  for (const Group* group : groups) {
    const StateResult& result = group->example.result;
    if (sweep_.confirmed && result.recovery.forked && !runs_.setup().sweeps.stops_at_failure &&
        tried.insert(result.outcome).second)
      sweep_.confirmed = group->example.in_fresh_processes() == result.outcome;
    verdict.findings.push_back(finding_for(*group));
  }
  if (undecided_) {
    const auto count = std::count_if(sweep_.states.begin(), sweep_.states.end(), [](const SweptState& each) {
      return each.outcome == Outcome::kUndecided;
    });
    undecided_->message.insert(0, fmt::format("{} could not be judged. ", counted(count, "state")));
    undecided_->status = Status::kInconclusive;
    verdict.findings.push_back(*undecided_);
  }
  if (sweep_.states.empty())
    verdict.findings.push_back(unobserved("No call of the save could be made to fail."));
  std::stable_sort(sweep_.states.begin(), sweep_.states.end(), [](const SweptState& a, const SweptState& b) {
    return std::tie(a.after, a.name) < std::tie(b.after, b.name);
  });
  verdict.sweep = std::move(sweep_);
}

}  // namespace ckptcheck
