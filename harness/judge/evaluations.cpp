#include "harness/judge/evaluations.h"

#include <algorithm>

#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

std::int64_t passes_in(const Record& run, std::size_t updates, const std::string& site) {
  if (!run.trace) return 0;
  const auto evaluation = run.trace->evaluations.find(updates);
  if (evaluation == run.trace->evaluations.end()) return 0;
  const auto passes = evaluation->second.passes.find(site);
  return passes != evaluation->second.passes.end() ? passes->second : 0;
}

}  // namespace

std::optional<Ground> short_evaluation(const Trial& trial, const Record* repeat) {
  const Record& control = trial.whole();
  if (!control.is_probed() || trial.question == Question::kRecovers) return std::nullopt;
  std::map<std::string, std::set<std::int64_t>> usual;
  for (const auto& [updates, evaluation] : control.trace->evaluations) {
    for (const auto& [site, passes] : evaluation.passes) usual[site].insert(passes);
  }

  const std::vector<std::int64_t> cuts = cuts_of(trial.runs);
  for (std::size_t run = 1; run < trial.runs.size(); ++run) {
    const Record& resumed = *trial.runs[run];
    if (!resumed.is_probed()) continue;
    for (const auto& [updates, evaluation] : resumed.trace->evaluations) {
      const std::size_t at = cuts[run] + updates;
      const bool is_cut_short = resumed.was_ended && updates >= resumed.trace->steps.size();
      for (const auto& [site, passes] : evaluation.passes) {
        const std::int64_t due = passes_in(control, at, site);
        // Passes that every step makes, as a teacher's are, may be split by a cut inside an update.
        const bool is_split =
            updates == 0 &&
            passes + passes_in(*trial.runs[run - 1], trial.runs[run - 1]->updates(), site) == due;
        if (passes >= due || usual[site].contains(passes) || is_cut_short || is_split ||
            (repeat != nullptr && passes_in(*repeat, at, site) != due))
          continue;
        return Ground{.kind = Ground::Kind::kOtherEvaluation,
                      .run = run,
                      .step = step_of(trial.runs, static_cast<std::int64_t>(at)),
                      .detail = site,
                      .due = due,
                      .made = passes};
      }
    }
  }
  return std::nullopt;
}

}  // namespace ckptcheck
