#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/formats/open.h"
#include "harness/run/best_checkpoints.h"

namespace ckptcheck::expect {
namespace {

using Steps = std::set<std::int64_t>;

std::string steps_text(const Steps& steps) {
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

Steps without(Steps steps, const Steps& others) {
  std::erase_if(steps, [&](std::int64_t step) { return others.contains(step); });
  return steps;
}

std::int64_t save_interval(const RunPlan& plan) {
  for (const OptionUse& use : plan.options) {
    if (const auto* steps = use.value.as<std::int64_t>(); steps != nullptr && use.name == "save_every")
      return *steps;
  }
  return 1;
}

// The best may happen to be the one before the last few. If it is so after every run, and some run does not
// call that one its best, the rotation is off by one.
bool keeps_one_too_many(const Chain& chain, std::size_t count, const TrainerFile& trainer) {
  bool unexplained = false;
  for (const RunResult* run : chain) {
    const std::int64_t span = static_cast<std::int64_t>(count) * save_interval(run->plan());
    // A run that was killed may not have rotated yet.
    if (run->was_ended || run->stop <= span) continue;
    const Steps left = steps_left_by(*run, trainer);
    if (left.size() != count + 1 || *left.rbegin() - *left.begin() != span) return false;
    unexplained = unexplained || !steps_named_as_best(*run, trainer).contains(*left.begin());
  }
  return unexplained;
}

// Whether each run has left the checkpoint of the lowest loss that was logged up to its end.
bool keeps_the_lowest_loss(const Chain& chain, std::int64_t last_kept, const TrainerFile& trainer) {
  std::optional<LoggedLoss> lowest;
  for (const RunResult* run : chain) {
    for (const LoggedLoss& each : run->metrics) {
      const bool was_saved = each.step % save_interval(run->plan()) == 0 && each.step > run->start &&
                             each.step <= run->stop && each.step != run->plan().block_save;
      if (was_saved && (!lowest || each.loss < lowest->loss)) lowest = each;
    }
    if (!lowest || (!run->was_ended && !steps_left_by(*run, trainer).contains(lowest->step))) return false;
  }
  return lowest && lowest->step == last_kept;
}

// The older checkpoints that a run may leave beside the wanted ones.
struct Spared {
  Steps best;  // each of which may take the place of one
  Steps others;
  Words reasons;
};

Spared spared_by(Evidence& evidence, RunId id, const Steps& found, const Steps& wanted) {
  const RunResult& run = evidence.run(id);
  const TrainerFile& trainer = evidence.trainer();
  const Chain chain = evidence.chain(id);
  Steps older(found.begin(), wanted.empty() ? found.end() : found.lower_bound(*wanted.rbegin()));
  older = without(older, wanted);
  // A trainer that calls most of its checkpoints the best rotates nothing.
  if (older.empty() || 2 * std::ssize(older) * save_interval(run.plan()) > run.stop ||
      keeps_one_too_many(chain, wanted.size(), trainer))
    return {};

  Spared spared;
  const auto spare = [&](Steps& kind, std::int64_t step, std::string_view reason) {
    if (older.erase(step) == 0) return;
    kind.insert(step);
    spared.reasons.push_back(fmt::format("step {}, {}", step, reason));
  };
  const Steps named = steps_named_as_best(run, trainer);
  for (const std::int64_t step : named) spare(spared.best, step, "which it names as a best one");
  if (!older.empty() && spares_its_source(run, trainer)) {
    for (const RunResult* each : chain)
      spare(spared.others, each->start, "since Lightning never removes the one that it resumed from");
  }
  if (older.size() != 1 || !named.empty()) return spared;

  // Nothing says which is the best. One that a resume forgot to remove is not there without the resume.
  const std::int64_t step = *older.begin();
  const bool follows_parent = run.plan().block_save && chain.size() > 1;
  const RunResult& witness = follows_parent ? **(chain.end() - 2) : evidence.unbroken(id);
  if (!steps_left_by(witness, trainer).contains(step)) return spared;
  if (keeps_the_lowest_loss(chain, step, trainer)) spare(spared.best, step, "which has the lowest loss");
  spare(spared.others, step, "as a run that is not resumed does");
  return spared;
}

// A best one from before the cut that an unbroken run keeps to its end.
std::optional<std::int64_t> lost_best(Evidence& evidence, RunId id, const Steps& found) {
  const RunResult& run = evidence.run(id);
  if (!run.spec().resume || run.plan().block_save || run.was_ended) return std::nullopt;
  const Steps gone =
      without(steps_named_as_best(evidence.run(*run.spec().resume), evidence.trainer()), found);
  if (gone.empty()) return std::nullopt;
  for (const std::int64_t step : steps_named_as_best(evidence.unbroken(id), evidence.trainer())) {
    if (gone.contains(step)) return step;
  }
  return std::nullopt;
}

// The newest is needed whatever else is kept. The best ones may count towards the limit, as in Trainer.
Steps still_wanted(Steps wanted, const Steps& found, std::size_t best) {
  for (; best > 0 && wanted.size() > 1 && !found.contains(*wanted.begin()); --best)
    wanted.erase(wanted.begin());
  return wanted;
}

}  // namespace

Check leaves(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  std::vector<StepRef> steps;
  for (const Node& step : table.at("leaves").items()) steps.push_back(scope.step(id, step));
  return [id, steps, and_best = table.flag_at("and_best")](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const CheckpointPattern pattern(evidence.trainer().checkpoint, evidence.trainer().metrics);
    if (!pattern.is_numbered()) {
      throw Unproven(skipped("The case counts checkpoints by their steps, and their path has no {step}.",
                             "Put {step} into `checkpoint` in the trainer file, if the names have it."));
    }
    Steps wanted;
    for (const StepRef& step : steps) wanted.insert(evidence.step(id, step));
    Steps found;
    for (const Saved& saved : pattern.find(run.written())) {
      if (saved.step == run.plan().block_save) continue;
      found.insert(saved.step.value());
      if (const std::string damage = damage_in(run.written(saved.relative)); !damage.empty()) {
        return verdict.findings.push_back(lost(fmt::format(
            "Run \"{}\" left a damaged checkpoint of step {}: {}.", run.name, *saved.step, damage)));
      }
    }
    if (const auto best = and_best ? lost_best(evidence, id, found) : std::nullopt) {
      Finding finding =
          lost(fmt::format("Run \"{}\" removed the best checkpoint, of step {}, which an unbroken run keeps.",
                           run.name, *best));
      finding.why = "The best model of the whole run is gone.";
      finding.remedy =
          "Save the best score and its checkpoint's name, and restore both before the first rotation.";
      return verdict.findings.push_back(finding);
    }
    const Spared spared = and_best ? spared_by(evidence, id, found, wanted) : Spared{};
    const Steps due = still_wanted(wanted, found, spared.best.size());
    if (without(without(found, spared.best), spared.others) != due) {
      Finding finding = lost(
          fmt::format("Run \"{}\" left the checkpoints of these steps: {}. It should leave {}{}.", run.name,
                      steps_text(found), steps_text(wanted), and_best ? ", and may keep its best" : ""));
      if (without(due, found).empty()) {
        finding.code = "checkpoint_left";
        finding.why = "Checkpoints that are never removed fill the disk, and then a save fails.";
        finding.remedy = "Find the old ones on the disk, not in a list that a resume forgets.";
      }
      if (and_best && found.size() > 1 && spared.best.empty() && found.size() <= wanted.size() + 1)
        finding.remedy +=
            " If one is kept as the best, record its step or its path under a key such as best_step.";
      finding.facts = Value::Table{{"expected", Value::list_of(wanted)}, {"actual", Value::list_of(found)}};
      return verdict.findings.push_back(finding);
    }
    for (const std::string& reason : spared.reasons)
      verdict.notes.insert(fmt::format("Run \"{}\" also keeps the checkpoint of {}.", run.name, reason));
    const RunSpec& spec = run.spec();
    if (!spec.resume || !spec.alterations.empty() || run.steps() == 0 || !due.contains(run.start)) return;
    const RunResult& saver = evidence.run(*spec.resume);
    const Tree saved = evidence.checkpoint_tree(saver);
    const Differences changes = compare(open_tree(run.written(saver.saved->relative)), saved);
    if (!changes.empty()) {
      verdict.findings.push_back(lost(fmt::format(
          "Run \"{}\" changed the checkpoint that it resumed from: {}.", run.name, summarise(changes))));
    }
  };
}

}  // namespace ckptcheck::expect
