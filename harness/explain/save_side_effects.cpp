#include "harness/explain/save_side_effects.h"

#include <algorithm>

#include "harness/explain/findings.h"
#include "harness/judge/lost_state.h"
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

void name_evaluations_that_draw(Findings& findings, const Trial& trial) {
  const auto cause = std::ranges::find(findings, Component::kRng, &Finding::component);
  if (cause == findings.end() || cause->status != Status::kFail) return;
  if (trial.control.empty() || !trial.whole().is_probed()) return;
  const auto draws = [&](const Record& run, std::size_t updates) {
    const auto found = run.trace->evaluations.find(updates);
    const bool does =
        found != run.trace->evaluations.end() && contains(found->second.drew, cause->key.value_or(""));
    return does ? &found->second : nullptr;
  };
  const std::vector<std::int64_t> cuts = cuts_of(trial.runs);
  for (std::size_t index = 0; index < trial.runs.size(); ++index) {
    const Record& run = *trial.runs[index];
    if (!run.is_probed()) return;
    for (std::size_t updates = 1; updates <= run.trace->steps.size(); ++updates) {
      const std::int64_t at = cuts[index] + static_cast<std::int64_t>(updates);
      const Evaluation* own = draws(run, updates);
      const Evaluation* usual = draws(trial.whole(), at);
      const Record& evaluates = own != nullptr ? run : trial.whole();
      if ((own == nullptr) == (usual == nullptr) || step_of(trial.runs, at) > cause->step.value_or(0))
        continue;
      // An RNG that the next run did not restore is lost whatever drew from it.
      const bool is_last = updates == run.trace->steps.size() && index + 1 < trial.runs.size();
      if (is_last && (own == nullptr || !trial.runs[index + 1]->is_probed() ||
                      !was_restored(*cause->key, *trial.runs[index + 1]->trace, *run.trace)))
        return;
      const std::string& site = (own != nullptr ? own : usual)->passes.begin()->first;
      cause->code = "evaluation_draws";
      cause->message = fmt::format(
          "Run \"{}\" evaluates after {} ({}), where run \"{}\" does not, and that evaluation draws from the "
          "RNG \"{}\".",
          evaluates.name, show_update(trial.runs, at), site.substr(0, site.find(" < ")),
          own != nullptr ? trial.whole().name : run.name, *cause->key);
      cause->why = "Training then depends on when the script evaluates. The save itself changes nothing.";
      cause->remedy =
          "Evaluate under torch.random.fork_rng() and model.eval(), and give the evaluation's DataLoader its "
          "own generator.";
      return;
    }
  }
}

}  // namespace ckptcheck
