#include "harness/compare/component.h"
#include "harness/expect/expectations.h"
#include "harness/run/hearing.h"

namespace ckptcheck::expect {
namespace {

// The step that the run says it started after, from each witness that it has.
std::vector<std::int64_t> claimed_starts(const RunResult& run, std::int64_t expected) {
  std::vector<std::int64_t> claims;
  if (run.is_probed()) {
    // The probe sees no step numbers. If steps can be skipped, a wrong count is left to a check that sees
    // why.
    const std::int64_t due = run.due_updates.value_or(run.steps());
    const bool right = run.was_ended || run.updates() == due || !run.steady;
    claims.push_back(right ? run.start
                           : run.stop - (due > 0 ? run.updates() * run.steps() / due : run.updates()));
  } else if (run.trace) {
    const Trace& trace = *run.trace;
    if (trace.start && trace.start->step) claims.push_back(*trace.start->step);
    if (!trace.steps.empty() && trace.steps.front().after.step)
      claims.push_back(*trace.steps.front().after.step - 1);
    // Counted back from the stop, this does not rely on the trainer's own numbers.
    if (run.exit.succeeded() && trace.end && !run.was_ended)
      claims.push_back(run.stop - std::ssize(trace.steps));
  } else if (!run.metrics.empty()) {
    // A later first line may only mean that the script logs rarely, and one at the cut may be an evaluation.
    const std::int64_t first = run.metrics.front().step;
    const bool logs_next = run.metrics.size() > 1 && run.metrics[1].step == expected + 1;
    if (first < expected || first == expected + 1) claims.push_back(std::max<std::int64_t>(first - 1, 0));
    if (first == expected && logs_next) claims.push_back(expected);
  } else if (run.logs_every_step && run.steps() == 0 && run.exit.succeeded()) {
    claims.push_back(run.start);
  }
  return claims;
}

}  // namespace

Check starts_after_step(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  return [id, step = scope.step(id, table.at("starts_after_step"))](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const std::int64_t expected = evidence.step(id, step);
    std::vector<std::int64_t> claims = claimed_starts(run, expected);
    const bool is_plain = !claims.empty() && claims == std::vector(claims.size(), expected);
    if (!is_plain && !run.trace && run.resumes && expected == run.start) {
      const std::optional<bool> went_on = went_on_from_its_cut(evidence, id);
      if (went_on.value_or(false)) return;
      if (!went_on && run.rewrote_log) claims.clear();
    }
    if (claims.empty()) {
      throw Unproven(unobserved(
          fmt::format("Neither a trace nor the metrics show at which step run \"{}\" started.", run.name)));
    }
    for (const std::int64_t claim : claims) {
      if (claim == expected) continue;
      // The probe counts updates, which does not show at which end of the run they are missing or too many.
      const std::int64_t due = run.due_updates.value_or(run.steps());
      const bool is_inferred = run.is_probed() && claim != run.start;
      verdict.findings.push_back(
          {.code = "wrong_start_step",
           .message = is_inferred
                          ? fmt::format("Run \"{}\" made {}, but a run that starts after step {} and ends "
                                        "with step {} makes {}.",
                                        run.name, counted(run.updates(), "update"), run.start, run.stop, due)
                          : fmt::format("Run \"{}\" started after step {}, not after step {}.", run.name,
                                        claim, expected),
           .why = std::string(harm_of_losing(Component::kStep)),
           .remedy = is_inferred && due == 0 ? "Compare the saved step with the total before the first "
                                               "update, and exit if it is reached."
                                             : std::string(remedy_for_losing(Component::kStep)),
           .facts = Value::Table{{"expected", expected}, {"actual", claim}},
           .step = expected,
           .key = "step",
           .component = Component::kStep});
      return;
    }
  };
}

}  // namespace ckptcheck::expect
