#include "harness/explain/findings.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/explain/advice.h"
#include "harness/judge/lost_state.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

std::string_view when(Phase phase) {
  if (phase == Phase::kStart) return "before the first step";
  if (phase == Phase::kUpdate) return "after the update";
  return phase == Phase::kEnd ? "at the end" : "before the update";
}

bool explains(const LoadReport& load, const Divergences& lost) {
  return !load.unexpected.empty() ||
         any_difference(lost, [&](const Divergence& /*where*/, const Difference& what) {
           return is_among(what.key, load.missing);
         });
}

std::string how_it_was_lost(const Divergence& lost, const Record& run, const Record& saver,
                            std::size_t rank) {
  if (lost.component != Component::kRng || !run.is_probed()) return summarise(lost.differences);
  Words generators;
  for (const Difference& each : lost.differences) generators.push_back(fmt::format("\"{}\"", each.key));
  for (const Trace* other : saver.ranks()) {
    if (was_restored(lost.differences.front().key, *run.ranks().at(rank), *other))
      return fmt::format("the RNG {} was set to the state that rank {} saved", generators.front(),
                         other->rank);
  }
  return fmt::format("the RNG{} {} {} never set to the saved state", generators.size() > 1 ? "s" : "",
                     join_some(generators), generators.size() > 1 ? "were" : "was");
}

}  // namespace

Finding unobserved(std::string message) {
  return {.status = Status::kInconclusive,
          .code = "not_observed",
          .message = std::move(message),
          .why = "What was not observed is never counted as equal.",
          .remedy = "Have the trainer write it; docs/formats.md describes the trace."};
}

Finding unread_format(std::string message) {
  Finding finding = unobserved(std::move(message));
  finding.code = "unread_format";
  finding.remedy = "Save in a format that docs/formats.md lists, or judge the run by its trace.";
  return finding;
}

Finding skipped(std::string reason, std::string remedy) {
  return {.status = Status::kSkip,
          .code = "skipped",
          .message = std::move(reason),
          .why = "The case did not run, so it says nothing about the trainer.",
          .remedy = std::move(remedy)};
}

Finding wrong_step_count(const Record& run, std::optional<std::int64_t> due) {
  if (!due) due = run.due_updates.value_or(run.steps());
  const std::string seen =
      run.trace ? "made " + counted(run.updates(), "update") : "logged " + span_of(steps_of(run.metrics));
  Finding finding{.code = "wrong_step_count",
                  .message = fmt::format("Run \"{}\" {}, but going from step {} to step {} takes {}.",
                                         run.name, seen, run.start, run.stop, *due),
                  .why = std::string(harm_of_losing(Component::kStep)),
                  .remedy = std::string(remedy_for_losing(Component::kStep)),
                  .facts = Value::Table{{"expected_updates", *due}, {"updates", progress_of(run)}},
                  .step = run.start,
                  .component = Component::kStep,
                  .place = run.place};
  if (!run.loads) {
    finding.status = Status::kError;
    finding.why = kSetupWhy;
    finding.remedy =
        "Check that {total} and {stop} reach the script, that both count in one unit, and that it exits "
        "after step {stop}.";
  }
  return finding;
}

std::optional<Finding> unmatched_keys(const Record& run) {
  if (!run.trace || !run.trace->load) return std::nullopt;
  const LoadReport& load = *run.trace->load;
  Words parts;
  if (!load.missing.empty()) parts.push_back("did not find " + join_some(load.missing, 2));
  if (!load.unexpected.empty()) parts.push_back("did not expect " + join_some(load.unexpected, 2));
  if (parts.empty()) return std::nullopt;
  return Finding{.code = "keys_not_loaded",
                 .message = fmt::format("The load in run \"{}\" {}.", run.name, join(parts, ", and ")),
                 .why = std::string(harm_of_losing(Component::kKeys)),
                 .remedy = remedy_for(Component::kKeys, &*run.trace),
                 .facts = Value::Table{{"missing_targets", Value::list_of(load.missing)},
                                       {"unexpected_sources", Value::list_of(load.unexpected)}},
                 .step = run.start,
                 .key = load.unexpected.empty() ? load.missing.front() : load.unexpected.front(),
                 .component = Component::kKeys};
}

Finding about_component(std::string code, std::string message, Component component,
                        const Differences& differences, const Trace* trace) {
  const bool has_key = !differences.empty() && !differences.front().key.empty();
  return {.code = std::move(code),
          .message = std::move(message),
          .why = std::string(harm_of_losing(component)),
          .remedy = remedy_for(component, trace),
          .facts = facts_of(differences),
          .key = has_key ? std::optional(differences.front().key) : std::nullopt,
          .component = component};
}

Findings explain_lost_state(const Divergences& lost, const Record& run, const Record& saver,
                            std::size_t rank) {
  Findings findings;
  const bool lacks_tensors = std::any_of(lost.begin(), lost.end(), [](const Divergence& each) {
    return each.component == Component::kWeights || each.component == Component::kBuffers;
  });
  // A checkpoint may leave out a frozen tensor on purpose, so a key that was missed must be one that was
  // lost.
  if (const auto keys = unmatched_keys(run); keys && lacks_tensors && explains(*run.trace->load, lost))
    findings.push_back(*keys);
  for (const Divergence& each : lost) {
    findings.push_back(about_component(
        "state_not_restored",
        fmt::format("Run \"{}\" resumed after step {} without {} of run \"{}\": {}.", run.name, saver.stop,
                    describe(each.component), saver.name, how_it_was_lost(each, run, saver, rank)),
        each.component, each.differences, &run.trace.value()));
    findings.back().step = saver.stop;
    findings.back().is_symptom =
        findings.front().component == Component::kKeys &&
        (each.component == Component::kWeights || each.component == Component::kBuffers);
  }
  // If nothing was left over and only buffers are missed, they were not saved, and no name is at fault.
  if (findings.size() > 1 && findings[0].component == Component::kKeys &&
      findings[1].component == Component::kBuffers && run.trace->load->unexpected.empty()) {
    std::swap(findings[0], findings[1]);
    std::swap(findings[0].is_symptom, findings[1].is_symptom);
  }
  return findings;
}

Finding explain_divergence(const Divergence& divergence, const Lineage& runs, const Record& run,
                           const Record& control) {
  Finding finding = about_component(
      "diverged",
      fmt::format("Run \"{}\" diverges from run \"{}\" at {}, in {} {}: {}.", run.name, control.name,
                  show_update(runs, divergence.step), describe(divergence.component), when(divergence.phase),
                  summarise(divergence.differences)),
      divergence.component, divergence.differences, &run.trace.value());
  finding.step = step_of(runs, divergence.step);
  return finding;
}

Finding not_reproducible(const std::string& control, const std::string& how, std::int64_t step) {
  return {
      .status = Status::kInconclusive,
      .code = "not_reproducible",
      .message =
          fmt::format("Two executions of the unbroken run \"{}\" differ at step {}: {}.", control, step, how),
      .why = "A trainer that does not repeat itself gives nothing to compare a resumed run with.",
      .remedy =
          "Seed every generator before the model and the loader are built, and use deterministic kernels.",
      .step = step};
}

}  // namespace ckptcheck
