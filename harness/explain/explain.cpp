#include "harness/explain/explain.h"

#include <algorithm>
#include <cstring>

#include "harness/compare/component.h"
#include "harness/explain/culprit_findings.h"
#include "harness/explain/file_findings.h"
#include "harness/explain/findings.h"
#include "harness/explain/noise_findings.h"
#include "harness/explain/root_cause.h"
#include "harness/explain/save_side_effects.h"
#include "harness/explain/upgrade_findings.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using enum Component;

Finding unrepeatable(const Ground& ground, const Record& control) {
  if (ground.causes.empty())
    return not_reproducible(control.name,
                            ground.differences.empty() ? ground.detail : summarise(ground.differences),
                            ground.step);
  const Divergence& first = ground.causes.front();
  Finding finding = not_reproducible(
      control.name, fmt::format("in {}, {}", describe(first.component), summarise(first.differences)),
      ground.step);
  if (!control.is_probed()) return finding;

  Words generators;
  for (const Divergence& each : ground.causes) {
    for (const Difference& difference : each.differences) {
      if (each.component == kRng && !contains(generators, difference.key))
        generators.push_back(difference.key);
    }
  }
  if (first.phase == Phase::kStart) {
    finding.remedy = "The initial state differs: call torch.manual_seed before the model is built.";
  } else if (first.component == kData && generators.empty()) {
    finding.remedy =
        "The batches differ: seed the sampler's generator, and random and numpy.random if the dataset uses "
        "them.";
  } else if (!first.is_input()) {
    finding.remedy =
        "The inputs agree and the arithmetic does not: call torch.use_deterministic_algorithms(True), or "
        "put rtol = \"auto\" in the trainer file.";
  } else if (!generators.empty()) {
    finding.remedy = "Seed every generator before the model and the loader are built.";
  }
  if (!generators.empty()) {
    finding.remedy += fmt::format(
        " These RNGs are not seeded: {}. If training does not depend on one, list it under `ignore`, as "
        "\"rng/{}\".",
        join(generators), generators.front());
  }
  finding.facts["unseeded"] = Value::list_of(generators);
  return finding;
}

Finding about_steps(std::string message, const Record& run) {
  return {.code = "wrong_step_count",
          .message = std::move(message),
          .why = std::string(harm_of_losing(kStep)),
          .remedy = std::string(remedy_for_losing(kStep)),
          .step = run.start,
          .component = kStep};
}

// All that such a run seems to have lost follows from this.
std::optional<Finding> sorted_as_text(const Trial& trial) {
  for (std::size_t i = 1; i < trial.runs.size() && trial.question == Question::kContinues; ++i) {
    const Record& run = *trial.runs[i];
    const Record& parent = *trial.runs[i - 1];
    const std::optional<std::string> taken = other_save_taken(run, parent);
    const std::string last = parent.last_save.value_or("");
    if (!taken || *taken < last || ::strverscmp(taken->c_str(), last.c_str()) > 0) continue;
    Finding finding = about_steps(
        fmt::format("Run \"{}\" was to resume from {}, but read the older {}, whose name sorts last as text.",
                    run.name, last, *taken),
        run);
    finding.remedy =
        "Choose the newest checkpoint by its number, or pad the numbers in the names with zeros.";
    return finding;
  }
  return std::nullopt;
}

Finding before_cut(const Ground& ground, const Record& first, const Record& control) {
  return {
      .code = "differs_before_cut",
      .message = fmt::format("Run \"{}\" differs from run \"{}\" at step {}, before anything is resumed: {}.",
                             first.name, control.name, ground.step, ground.detail),
      .why =
          "The two are not the same run, so a difference after the cut could not be blamed on the "
          "checkpoint.",
      .remedy =
          "Give both runs the same options, and pass {stop} to a flag that only stops: one such as "
          "max_steps also shortens the schedule.",
      .step = ground.step};
}

Finding short_evaluation(const Ground& ground, const Record& run, const Record& control) {
  return {
      .code = "evaluation_differs",
      .message = fmt::format(
          "Run \"{}\" resumed after step {}, and its evaluation after step {} ({}) sees {}, where run \"{}\" "
          "sees {}.",
          run.name, run.start, ground.step, ground.detail.substr(0, ground.detail.find(" < ")),
          ground.made == 1 ? "1 batch" : fmt::format("{} batches", ground.made), control.name, ground.due),
      .why = "Its score is of a part of the data, and may choose the best checkpoint or stop the training.",
      .remedy =
          "Start the evaluation's loader from its first batch after a resume, whatever position was saved.",
      .facts = Value::Table{{"expected", ground.due}, {"actual", ground.made}},
      .step = ground.step,
      .key = "evaluation",
      .component = kData};
}

// A trainer with no trace shows only that it diverges.
Finding untraced_divergence(const Ground& ground, const Record& run, const Record& control) {
  const bool by_loss = ground.kind == Kind::kLossDiverged;
  Finding finding{
      .code = "diverged",
      .message = fmt::format("Run \"{}\" resumed after step {} and {} run \"{}\" at step {}: {}.", run.name,
                             run.start, by_loss ? "diverges from" : "has another checkpoint than",
                             control.name, ground.step, summarise(ground.differences)),
      .why = fmt::format("The resumed run is not the run that was stopped. The {} is a late witness, and "
                         "cannot say what was lost.",
                         by_loss ? "loss" : "last checkpoint"),
      .remedy =
          (by_loss ? "If it diverges at the first step after the cut, check the weights, the RNG state and "
                     "the data position; if later, the optimizer and the schedule."
                   : "Check that all that is saved is also loaded: the weights, the optimizer, the "
                     "schedule, the RNG state and the data position.") +
          std::string(run.trace ? "" : " A trace would name the cause."),
      .facts = facts_of(ground.differences),
      .step = ground.step,
      .key = "loss",
      .component = kOther};
  if (run.counted_steps && !run.was_ended && !run.counted_as_many_as_remained()) {
    finding.message +=
        fmt::format(" It made {}, where {} remained.", counted(*run.counted_steps, "step"), run.steps());
    finding.remedy.insert(0, fmt::format("{} ", remedy_for_losing(kStep)));
  }
  return finding;
}

Findings explain_diverged(const Ground& ground, const Judgement& judgement, const Trial& trial) {
  const Record& run = *trial.runs.at(ground.run);
  const RankComparison* comparison = ground.rank ? &judgement.ranks.at(*ground.rank) : nullptr;
  const bool is_resume = trial.question == Question::kContinues;
  if (comparison != nullptr && is_resume && run.is_probed())
    return explain_probed(ground, *comparison, trial);

  Findings findings;
  if (comparison != nullptr && trial.question != Question::kRecovers)
    findings = changed_between_steps(ground.causes.front(), *comparison, trial);
  if (is_resume && !findings.empty()) return findings;
  const bool has_a_cause = !findings.empty();
  for (const Divergence& each : ground.causes) {
    Finding& finding = findings.emplace_back(explain_divergence(each, trial.runs, run, trial.whole()));
    finding.is_symptom = has_a_cause || (!each.is_input() && findings.size() > 1);
    if (trial.question != Question::kAgrees) continue;
    finding.why = "What sets the two runs apart, such as a save or a wrapper, must not change the training.";
    finding.remedy = "Look for where that draws random numbers, moves the loader or writes to the model.";
  }
  return findings;
}

Findings word(const Ground& ground, const Judgement& judgement, const Trial& trial) {
  const Record& run = *trial.runs.at(ground.run);
  switch (ground.kind) {
    case Kind::kWrongUpdates:
      return {wrong_step_count(run, ground.due)};
    case Kind::kWrongLoggedSteps:
      return {about_steps(
          fmt::format("Run \"{}\" resumed after step {} and logged {}; the unbroken run logged {} there.",
                      run.name, run.start, span_of(steps_of(run.metrics)), ground.detail),
          run)};
    case Kind::kRetrains:
      return {about_steps(
          fmt::format("Run \"{}\" was to resume after step {}, but makes the steps before that again. "
                      "It does not go on from the checkpoint that it is given.",
                      run.name, run.start),
          run)};
    case Kind::kNotRestored:
      return explain_lost_state(ground.lost, run, *trial.runs.at(ground.run - 1), ground.rank.value());
    case Kind::kDiverged:
      return explain_diverged(ground, judgement, trial);
    case Kind::kLossDiverged:
    case Kind::kEndsOtherwise:
      return {untraced_divergence(ground, run, trial.whole())};
    case Kind::kFileDiffers:
    case Kind::kCounterRestarted:
    case Kind::kFileDamaged:
    case Kind::kNotSaved:
    case Kind::kControlDamaged:
    case Kind::kUnreadFormat:
    case Kind::kNothingToCompare:
      return {explain_file(ground, trial)};
    case Kind::kOtherEvaluation:
      return {short_evaluation(ground, run, trial.whole())};
    case Kind::kLostLater:
    case Kind::kUnproven:
      return {explain_live_state(ground, judgement, trial)};
    case Kind::kBeforeCut:
      return {before_cut(ground, run, trial.whole())};
    case Kind::kNotReproducible:
      return {unrepeatable(ground, trial.whole())};
    case Kind::kTooNoisy:
    case Kind::kBeyondNoise:
      return {explain_noise(ground, judgement.noise.value(), trial)};
    case Kind::kNotRepeated:
      return {not_repeated(ground, trial)};
    case Kind::kNotFinite:
      return {{.code = "loss_not_finite",
               .message = fmt::format("The loss of run \"{}\" is not finite at step {}.", trial.whole().name,
                                      ground.step),
               .why = "Runs that have blown up agree with each other whatever was lost.",
               .remedy = "Check with settings under which the model trains, such as a lower learning rate.",
               .step = ground.step}};
    case Kind::kNeedsTolerance: {
      Finding finding =
          unobserved("With another number of ranks, a continuation is judged only under a tolerance.");
      finding.remedy = "Set rtol and atol to numbers in the trainer file.";
      return {finding};
    }
    case Kind::kUnsavedSteps: {
      Finding finding =
          unobserved(fmt::format("The checkpoints of step {} agree, but the logged losses differ before and "
                                 "after it, as running means would.",
                                 ground.step));
      finding.remedy = "Have the script save at its end too, or make total a multiple of its interval.";
      return {finding};
    }
    case Kind::kUnobserved:
      break;
  }
  return {unobserved(ground.detail)};
}

// A verdict stands even if its explanation breaks.
Findings findings_for(const Ground& ground, const Judgement& judgement, const Trial& trial) {
  Findings findings;
  std::string reason = "no cause could be named";
  try {
    if (trial.question == Question::kUpgrades) findings = explain_upgrade(ground, trial);
    if (findings.empty()) findings = word(ground, judgement, trial);
  } catch (const std::exception& error) {
    reason = fmt::format("explaining that failed: {}", error.what());
  }
  if (findings.empty()) {
    findings.push_back(about_component(
        "diverged", fmt::format("Run \"{}\" differs from its control, but {}.", trial.last().name, reason),
        kOther, {}));
  }
  for (Finding& finding : findings) finding.status = ground.status();
  return findings;
}

// A finding that several ranks share is given once, and so is a component that several grounds name.
void merge(Finding finding, const Ground& ground, const Record& run, Findings& all) {
  auto same = std::find_if(all.begin(), all.end(), [&](const Finding& other) {
    return other.component == finding.component && other.status == finding.status &&
           (ground.is_further || (ground.rank && other.rank && other.code == finding.code));
  });
  if (same == all.end()) same = all.insert(same, std::move(finding));
  if (!ground.rank || run.ranks().size() < 2) return;
  const std::int64_t rank = run.ranks().at(*ground.rank)->rank;
  if (!same->rank) same->facts["ranks"] = Value::List{};
  same->rank = same->rank.value_or(rank);
  Value::List& ranks = *same->facts["ranks"].as<Value::List>();
  if (ranks.empty() || ranks.back() != Value(rank)) ranks.emplace_back(rank);
}

// If the step and the weights are both lost, the checkpoint was not loaded at all.
void mark_symptoms(Findings& findings) {
  const auto names = [&](Component component) {
    return std::ranges::any_of(findings, [&](const Finding& each) { return each.component == component; });
  };
  if (!names(kStep) || !names(kWeights)) return;
  for (Finding& finding : findings)
    finding.is_symptom = finding.component != kStep && finding.component != kKeys;
}

}  // namespace

Findings explain(const Judgement& judgement, const Trial& trial) {
  if (const auto finding = judgement.status() == Status::kFail ? sorted_as_text(trial) : std::nullopt)
    return {*finding};
  Findings findings;
  for (const Ground& ground : judgement.grounds) {
    for (Finding& finding : findings_for(ground, judgement, trial))
      merge(std::move(finding), ground, *trial.runs.at(ground.run), findings);
  }
  mark_symptoms(findings);
  if (trial.question != Question::kUpgrades) name_evaluations_that_draw(findings, trial);
  try {
    Findings verified = findings;
    add_culprits(verified, judgement, trial);
    findings = std::move(verified);
  } catch (const std::exception& error) {
    findings.front().remains = fmt::format("Explaining the experiments failed: {}", error.what());
  }

  for (Finding& finding : findings) {
    if (finding.rank) {
      if (finding.facts.find("ranks") == nullptr) finding.facts["ranks"] = Value::List{*finding.rank};
      const auto others = std::ssize(*finding.facts["ranks"].as<Value::List>()) - 1;
      finding.message.insert(0, fmt::format("Rank {}{}: ", *finding.rank,
                                            others > 0 ? fmt::format(" and {} more", others) : ""));
    }
    if (judgement.hash_seed_matters && finding.status == Status::kFail) {
      finding.remedy +=
          " This trainer repeats itself only under one PYTHONHASHSEED, and a resumed job gets another: sort "
          "or save whatever is built from a set or from hash(), such as a vocabulary.";
    }
  }
  return findings;
}

}  // namespace ckptcheck
