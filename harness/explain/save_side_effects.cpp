#include "harness/explain/save_side_effects.h"

#include "harness/explain/findings.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

// The last state that a trace shows between one of its updates and the next.
const State* state_after(const Trace& trace, std::size_t updates) {
  if (updates == trace.steps.size() && trace.end) return &trace.end->state;
  const State* last = nullptr;
  for (const Look& look : trace.looks) {
    if (look.updates == updates) last = &look.state;
  }
  return last;
}

}  // namespace

Findings changed_between_steps(const Divergence& cause, const RankComparison& comparison,
                               const Trial& trial) {
  using enum Component;
  if (cause.phase != Phase::kGradients || cause.step < 2 || trial.whole().is_probed()) return {};
  const std::int64_t previous = cause.step - 1;
  std::int64_t within = previous;
  auto link = trial.runs.begin();
  for (; within > (*link)->updates(); ++link) within -= (*link)->updates();
  const Record& run = **link;
  const State* seen = state_after(*run.ranks().at(comparison.rank), within);
  if (seen == nullptr) return {};
  const State* usual = state_after(*trial.whole().ranks().at(comparison.rank), previous);
  const State& expected = usual != nullptr && !trial.whole().resumes
                              ? *usual
                              : comparison.expected.steps.at(previous - 1)->after.state;
  Findings findings;
  for (const Divergence& each : compare_states(*seen, expected, previous, Phase::kUpdate)) {
    if (each.component != kWeights && each.component != kBuffers) continue;
    Finding& finding = findings.emplace_back(
        about_component("save_changed_state",
                        fmt::format("Run \"{}\" changed {} when it saved after {}: {}.", run.name,
                                    each.component == kWeights ? "the weights" : "the buffers",
                                    show_update(trial.runs, previous), summarise(each.differences)),
                        each.component, each.differences));
    finding.why = "A run that saves is then another run than one that does not.";
    finding.remedy = "Save a copy, or put the live values back afterwards, also if the save fails.";
    finding.step = step_of(trial.runs, previous);
  }
  return findings;
}

}  // namespace ckptcheck
