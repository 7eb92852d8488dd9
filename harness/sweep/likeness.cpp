#include "harness/sweep/likeness.h"

#include "harness/compare/component.h"
#include "harness/expect/continues_untraced.h"
#include "harness/expect/explain.h"
#include "harness/expect/final_checkpoint.h"

namespace ckptcheck {
namespace {

[[noreturn]] void differs(std::string message, Component component = Component::kOther) {
  throw Unproven({.message = std::move(message), .component = component});
}

void require_same_traces(const Evidence& evidence, const RunResult& run, const Control& intact,
                         Verdict& verdict) {
  std::vector<HistoryCheck> checks =
      history_checks({&run}, intact, evidence.trainer().tolerance, evidence.trainer().ignore);
  for (HistoryCheck& check : checks) {
    const Divergences causes = check.causes();
    if (causes.empty()) continue;
    const Divergence& first = causes.front();
    differs(fmt::format("It goes on from step {}, but differs in {} {}: {}.", intact.run().plan->start,
                        describe(first.component),
                        first.phase == Phase::kStart ? "from its start"
                        : first.phase == Phase::kEnd ? "at its end"
                                                     : fmt::format("in its update {}", first.step),
                        summarise(first.differences)),
            first.component);
  }
  for (HistoryCheck& check : checks) check.conclude(verdict);
}

void require_same_losses(const Evidence& evidence, const RunResult& run, const Control& intact,
                         Verdict& verdict) {
  const RunResult& expected = intact.run();
  const Tolerance& tolerance = evidence.trainer().tolerance;
  verdict.unobserved.insert({"rng", "data", "schedule", "gradients"});
  if (steps_of(run.metrics) != steps_of(expected.metrics)) {
    differs(fmt::format("It logs {} instead of {}.", span_of(steps_of(run.metrics)),
                        span_of(steps_of(expected.metrics))),
            Component::kStep);
  }
  const auto gap = expect::first_gap(run.metrics, expected.metrics, tolerance);
  if (!gap) return;
  if (const auto noise = expect::first_gap(intact.again().metrics, expected.metrics, tolerance);
      noise && noise->first <= gap->first)
    throw Unproven(not_reproducible(expected.name(), summarise(noise->second), noise->first));
  differs(fmt::format("It goes on from step {}, but differs at step {}: {}.", expected.plan->start,
                      gap->first, summarise(gap->second)));
}

bool was_only_found(const RunResult& run, const fs::path& file) {
  return run.found.contains(file) && run.saved->stamps.contains(file) &&
         run.found.at(file) == run.saved->stamps.at(file);
}

// Where every save goes into one folder, a file that neither run wrote says nothing about their training.
void even_out_leftovers(const RunResult& run, const RunResult& intact) {
  Stamps files = run.saved->stamps;
  files.insert(intact.saved->stamps.begin(), intact.saved->stamps.end());
  for (const auto& [file, stamp] : files) {
    const bool wrote = run.saved->stamps.contains(file) && !was_only_found(run, file);
    const bool is_kept = intact.saved->stamps.contains(file);
    const fs::path own = run.out() / file.lexically_relative(run.live);
    if (wrote || (is_kept && !was_only_found(intact, file)) ||
        !is_inside(fs::weakly_canonical(own), run.out()))
      continue;
    std::error_code ignored;  // the comparison will tell
    fs::remove(own, ignored);
    const fs::path kept = intact.out() / file.lexically_relative(run.live);
    if (is_kept && is_inside(fs::weakly_canonical(kept.parent_path()), intact.out()))
      fs::copy(kept, own, fs::copy_options::copy_symlinks, ignored);
  }
}

void require_same_checkpoint(const Evidence& evidence, const RunResult& run, const Control& intact,
                             Verdict& verdict) {
  const RunResult& expected = intact.run();
  if (!expected.checkpoint) {
    if (!expected.trace) {
      Finding finding = unobserved("The losses agree, but the script saves nothing later to compare.");
      finding.remedy = "Have it save at its end too, or make total a multiple of its interval.";
      throw Unproven(finding);
    }
    verdict.unobserved.emplace("checkpoint");
    return;
  }
  if (!run.checkpoint) differs("It exits with code 0, but saves no further checkpoint.");
  even_out_leftovers(run, expected);
  try {
    evidence.checkpoint_tree(expected);
  } catch (const Unproven&) {
    if (!expected.trace) throw;
    verdict.unobserved.emplace("checkpoint");
    return;
  }
  try {
    require_same_final_checkpoint(evidence, run, intact, evidence.trainer().tolerance, verdict);
  } catch (const Error& error) {
    differs(fmt::format("Its next checkpoint cannot be read: {}.", error.what()));
  }
}

}  // namespace

std::int64_t progress_of(const RunResult& run) {
  return run.trace ? run.updates() : std::ssize(steps_of(run.metrics));
}

void require_same_ending(const Evidence& evidence, const RunResult& run, const Control& intact,
                         Verdict& verdict) {
  (intact.run().trace ? require_same_traces : require_same_losses)(evidence, run, intact, verdict);
  require_same_checkpoint(evidence, run, intact, verdict);
}

}  // namespace ckptcheck
