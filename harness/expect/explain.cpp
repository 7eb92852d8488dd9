#include "harness/expect/explain.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/explain/advice.h"
#include "harness/judge/lost_state.h"

namespace ckptcheck {
namespace {

Finding about_component(std::string code, std::string message, Component component,
                        const Differences& differences) {
  const std::string& key = differences.front().key;
  return {.code = std::move(code),
          .message = std::move(message),
          .why = std::string(harm_of_losing(component)),
          .remedy = std::string(remedy_for_losing(component)),
          .facts = facts_of(differences),
          .key = key.empty() ? std::nullopt : std::optional(key),
          .component = component};
}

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

std::string how_it_was_lost(const Divergence& lost, const RunResult& run, const RunResult& saver,
                            std::size_t rank) {
  if (lost.component != Component::kRng || !run.is_probed()) return summarise(lost.differences);
  Words streams;
  for (const Difference& each : lost.differences) streams.push_back(fmt::format("\"{}\"", each.key));
  for (const Trace* other : saver.ranks()) {
    if (was_restored(lost.differences.front().key, *run.ranks().at(rank), *other))
      return fmt::format("the stream {} was set to the state that rank {} saved", streams.front(),
                         other->rank);
  }
  return fmt::format("the stream{} {} {} never set to the saved state", streams.size() > 1 ? "s" : "",
                     join_some(streams), streams.size() > 1 ? "were" : "was");
}

}  // namespace

Finding unobserved(std::string message) {
  return {.status = Status::kInconclusive,
          .code = "not_observed",
          .message = std::move(message),
          .why = "What was not observed is never counted as equal.",
          .remedy = "Have the trainer write it; docs/trace.md describes the trace."};
}

Finding unread_format(std::string message) {
  Finding finding = unobserved(std::move(message));
  finding.code = "unread_format";
  finding.remedy = "Save in a format that docs/formats.md lists, or judge the run by its trace.";
  return finding;
}

const Trace& trace_of(const RunResult& run) {
  if (!run.trace) throw Unproven(unobserved(fmt::format("Run \"{}\" wrote no trace.", run.name())));
  return *run.trace;
}

void require_visible_keys(const Tree& tree, const View& view) {
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || !tensor->opaque || tensor->elements() == 0 || key.ends_with(".md")) continue;
    throw Unproven(unread_format(fmt::format("{} is in no format that we read, so its keys are not known.",
                                             join_key(view.text, key))));
  }
}

std::optional<Finding> unmatched_keys(const RunResult& run) {
  if (!run.trace || !run.trace->load) return std::nullopt;
  const LoadReport& load = *run.trace->load;
  Words parts;
  if (!load.missing.empty()) parts.push_back("did not find " + join_some(load.missing, 2));
  if (!load.unexpected.empty()) parts.push_back("did not expect " + join_some(load.unexpected, 2));
  if (parts.empty()) return std::nullopt;
  return Finding{.code = "keys_not_loaded",
                 .message = fmt::format("The load in run \"{}\" {}.", run.name(), join(parts, ", and ")),
                 .why = std::string(harm_of_losing(Component::kKeys)),
                 .remedy = remedy_for(Component::kKeys, &*run.trace),
                 .facts = Value::Table{{"missing_targets", Value::list_of(load.missing)},
                                       {"unexpected_sources", Value::list_of(load.unexpected)}},
                 .step = run.plan->start,
                 .key = load.unexpected.empty() ? load.missing.front() : load.unexpected.front(),
                 .component = Component::kKeys};
}

void require_same_observer(const RunResult& run, const RunResult& other) {
  if (trace_of(run).probe.has_value() == trace_of(other).probe.has_value() &&
      run.ranks().size() == other.ranks().size())
    return;
  const auto seen = [](const RunResult& each) {
    return fmt::format("run \"{}\" has {} from {}", each.name(), counted(std::ssize(each.ranks()), "trace"),
                       each.is_probed() ? "the probe" : "the trainer");
  };
  throw Unproven(
      unobserved(fmt::format("The traces cannot be compared: {}, and {}.", seen(run), seen(other))));
}

Finding about_component(std::string code, std::string message, Component component,
                        const Differences& differences, const RunResult& run) {
  Finding finding = about_component(std::move(code), std::move(message), component, differences);
  finding.remedy = remedy_for(component, run.trace ? &*run.trace : nullptr);
  return finding;
}

Findings explain_losses(const Divergences& lost, const RunResult& run, const RunResult& saver,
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
    findings.push_back(
        about_component("state_not_restored",
                        fmt::format("Run \"{}\" resumed after step {} without {} of run \"{}\": {}.",
                                    run.name(), saver.plan->stop, describe(each.component), saver.name(),
                                    how_it_was_lost(each, run, saver, rank)),
                        each.component, each.differences, run));
    findings.back().step = saver.plan->stop;
  }
  // If nothing was left over and only buffers are missed, they were not saved, and no name is at fault.
  if (findings.size() > 1 && findings[0].component == Component::kKeys &&
      findings[1].component == Component::kBuffers && run.trace->load->unexpected.empty())
    std::swap(findings[0], findings[1]);
  return findings;
}

Finding explain(const Divergence& divergence, const HistoryCheck& check, const std::string& run) {
  Finding finding = about_component(
      "diverged",
      fmt::format("Run \"{}\" parts from run \"{}\" at {}, in {} {}: {}.", run, check.control().name(),
                  check.show_update(divergence.step), describe(divergence.component), when(divergence.phase),
                  summarise(divergence.differences)),
      divergence.component, divergence.differences, *check.chain().back());
  finding.step = check.step_of(divergence.step);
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

Finding not_finite(const std::string& control, std::int64_t step) {
  return {.status = Status::kInconclusive,
          .code = "loss_not_finite",
          .message = fmt::format("The loss of run \"{}\" is not finite at step {}.", control, step),
          .why = "Runs that have blown up agree with each other whatever was lost.",
          .remedy = "Check with settings under which the model trains, such as a lower rate.",
          .step = step};
}

Finding differs_before_cut(const RunResult& first, const std::string& control, const std::string& how,
                           std::int64_t step) {
  return {
      .status = Status::kError,
      .code = "differs_before_cut",
      .message = fmt::format("Run \"{}\" differs from run \"{}\" at step {}, before anything is resumed: {}.",
                             first.name(), control, step, how),
      .why =
          "The two are not the same run, so a difference after the cut could not be blamed on the "
          "checkpoint.",
      .remedy =
          "Give both runs the same options, and pass {stop} to a flag that only stops: one such as max_steps "
          "also shortens the schedule.",
      .step = step};
}

Finding difference_finding(std::string code, std::string message, const Differences& differences,
                           const View& view) {
  const Difference& first = differences.front();
  const std::string key = join_key(view.branch, first.key);
  const bool saved = view.kind == View::Kind::kCheckpoint || view.kind == View::Kind::kSource;
  const bool about_keys = first.kind == Difference::Kind::kMissing || first.kind == Difference::Kind::kExtra;
  Component component = saved && about_keys ? Component::kKeys : component_of_key(key);
  if (view.kind == View::Kind::kClassification) component = Component::kKeys;
  Finding finding = about_component(std::move(code), std::move(message), component, differences);
  if (!key.empty()) finding.key = key;
  if (view.kind == View::Kind::kAttributes) {
    finding.component = Component::kOther;
    finding.why =
        "Code that reads or writes the model through its wrapper sees something else than the model has.";
    finding.remedy =
        "Forward reads, writes and calls to the model, and keep the wrapper in place after a save.";
  } else if (!saved) {
    finding.why = "The case states what a correct trainer gives here.";
    finding.remedy = "Find where this value comes from; if the new one is right, change the case.";
  }
  return finding;
}

}  // namespace ckptcheck
