#include <algorithm>

#include "harness/cases/expect/explain.h"
#include "harness/cases/expectations.h"
#include "harness/formats/open.h"

namespace ckptcheck::expect {
namespace {

std::string steps_text(const std::set<std::int64_t>& steps) {
  Words words;
  for (const std::int64_t step : steps) words.push_back(std::to_string(step));
  return words.empty() ? "none" : join_some(words, 8);
}

Finding lost(std::string message) {
  return {.code = "checkpoint_lost",
          .message = std::move(message),
          .why = "A preemption now would lose more work than the trainer promises, or the whole run.",
          .remedy = "Remove or replace an older checkpoint only after the new one is complete.",
          .component = Component::kOther};
}

// Empty if it opens, or is in a format that we do not read.
std::string damage_in(const fs::path& checkpoint) {
  try {
    open_tree(checkpoint);
    return fs::is_empty(checkpoint) ? "it is empty" : "";
  } catch (const UnreadFormat&) {
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

Check leaves(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  std::vector<StepRef> steps;
  for (const Node& step : table.at("leaves").items()) steps.push_back(scope.step(id, step));
  return [id, steps](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const CheckpointPattern pattern(evidence.trainer().checkpoint, evidence.trainer().metrics);
    if (!pattern.is_numbered()) {
      throw Unproven(skipped("The case counts checkpoints by their steps, and their path has no {step}.",
                             "Put {step} into `checkpoint` in the trainer file, if the names have it."));
    }
    std::set<std::int64_t> wanted;
    for (const StepRef& step : steps) wanted.insert(evidence.step(id, step));
    std::set<std::int64_t> found;
    for (const Saved& saved : pattern.find(run.out())) {
      if (saved.step == run.plan->block_save) continue;
      found.insert(saved.step.value());
      if (const std::string damage = damage_in(run.out() / saved.relative); !damage.empty()) {
        return verdict.findings.push_back(lost(fmt::format(
            "Run \"{}\" left a damaged checkpoint of step {}: {}.", run.name(), *saved.step, damage)));
      }
    }
    if (found != wanted) {
      Finding finding =
          lost(fmt::format("Run \"{}\" left the checkpoints of these steps: {}. It should leave {}.",
                           run.name(), steps_text(found), steps_text(wanted)));
      if (std::includes(found.begin(), found.end(), wanted.begin(), wanted.end())) {
        finding.code = "checkpoint_left";
        finding.why = "Checkpoints that are never removed fill the disk, and then a save fails.";
        finding.remedy = "Find the old ones on the disk, not in a list that a resume forgets.";
      }
      finding.facts = Value::Table{{"expected", Value::list_of(wanted)}, {"actual", Value::list_of(found)}};
      return verdict.findings.push_back(finding);
    }
    const RunSpec& spec = run.spec();
    if (!spec.resume || !spec.alterations.empty() || run.plan->steps() == 0 ||
        !wanted.contains(run.plan->start))
      return;
    const RunResult& saver = evidence.run(*spec.resume);
    const Tree saved = evidence.checkpoint_tree(saver);
    const Differences changes = compare(open_tree(run.out() / saver.saved->relative), saved);
    if (!changes.empty()) {
      verdict.findings.push_back(lost(fmt::format(
          "Run \"{}\" changed the checkpoint that it resumed from: {}.", run.name(), summarise(changes))));
    }
  };
}

}  // namespace ckptcheck::expect
