#include "harness/explain/save_side_effects.h"

#include "harness/expect/explain.h"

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

Findings changed_between_steps(const HistoryCheck& check, const Divergence& cause) {
  using enum Component;
  if (cause.phase != Phase::kGradients || cause.step < 2 || check.control().is_probed()) return {};
  const std::int64_t previous = cause.step - 1;
  std::int64_t within = previous;
  auto link = check.chain().begin();
  for (; within > (*link)->updates(); ++link) within -= (*link)->updates();
  const RunResult& run = **link;
  const State* seen = state_after(*run.ranks().at(check.rank()), within);
  if (seen == nullptr) return {};
  const State* usual = state_after(*check.control().ranks().at(check.rank()), previous);
  const State& expected = usual != nullptr && !check.control().spec().resume
                              ? *usual
                              : check.expected().steps.at(previous - 1)->after.state;
  Findings findings;
  for (const Divergence& each : compare_states(*seen, expected, previous, Phase::kUpdate)) {
    if (each.component != kWeights && each.component != kBuffers) continue;
    Finding& finding = findings.emplace_back(
        about_component("save_changed_state",
                        fmt::format("Run \"{}\" changed {} when it saved after {}: {}.", run.name(),
                                    each.component == kWeights ? "the weights" : "the buffers",
                                    check.show_update(previous), summarise(each.differences)),
                        each.component, each.differences, run));
    finding.why = "A run that saves is then another run than one that does not.";
    finding.remedy = "Save a copy, or put the live values back afterwards, also if the save fails.";
    finding.step = check.step_of(previous);
  }
  return findings;
}

}  // namespace ckptcheck
