#include "harness/run/experiments.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/disk.h"
#include "harness/judge/census_differences.h"
#include "harness/judge/impact.h"
#include "harness/judge/judge.h"
#include "harness/judge/logs.h"
#include "harness/record/cuts.h"
#include "harness/run/experiment_log.h"

namespace ckptcheck {
namespace {

using Kind = Experiment::Kind;

std::string baseline_key(const Experiment& experiment) {
  return key_of({.kind = Kind::kResume,
                 .total = experiment.total,
                 .advance = experiment.advance,
                 .head_start = experiment.head_start});
}

// The backward passes between a run's last save and the update before it, if the run went on from there.
std::int64_t pending_at_save(const RunResult& run) {
  if (run.censuses.empty() || !run.last_save) return 0;
  std::optional<std::int64_t> fewest;
  for (const Node& write : Node(run.censuses.front()->notes, "the probe's notes").fields_at("writes")) {
    const auto counts = write.items();
    if (!is_inside(write.key(), *run.last_save) || counts.at(0).integer() != run.updates()) continue;
    fewest = std::min(counts.at(1).integer(), fewest.value_or(counts.at(1).integer()));
  }
  return fewest.value_or(0);
}

// Where a run saved, as its probe counts.
Value cut_of(const RunResult& run, std::int64_t updates, bool has_optimizer) {
  const bool is_whole =
      !run.censuses.empty() && run.censuses.front()->updates == updates && (!run.was_ended || run.signal);
  return has_optimizer ? Value::List{updates, is_whole ? run.censuses.front()->pending : pending_at_save(run)}
                       : Value::List{run.stop, 0};
}

}  // namespace

ExperimentResult Experiments::run(const Experiment& experiment) {
  try {
    if (experiment.kind == Kind::kEvents) return on_events(experiment);
    return experiment.kind == Kind::kResume ? on_resume(experiment) : on_control(experiment);
  } catch (const FailedExperiment& failure) {
    return {.impact = failure.impact, .notes = Value::Table{}};
  }
}

ExperimentResult Experiments::on_control(const Experiment& experiment) {
  Value asked = Value::Table{{"kind", "survey"}, {"paths", Value::list_of(experiment.paths)}};
  if (experiment.kind != Kind::kSurvey) {
    asked["kind"] = "perturb";
    asked["is_gentle"] = experiment.kind == Kind::kNudge;
    const Value* loops = own_.survey_notes().find("loops");
    asked["loops"] = loops != nullptr ? *loops : Value::List{};
  }
  RunRequest request = own_.request_like(control_, experiment, {asked});
  request.plan.experiment["finds_thresholds"] = experiment.kind == Kind::kSurvey;
  const RunResult& run = own_.start(std::move(request), Effect::kCrash);

  ExperimentResult result =
      experiment.kind == Kind::kSurvey ? ExperimentResult{} : compare({&run}, experiment);
  result.notes = notes_of(run);
  if (result.impact.effect == Effect::kNone && experiment.kind != Kind::kSurvey &&
      steps_of(run.metrics) != steps_of(control_.metrics))
    result.impact = {Effect::kFiles, control_.stop, "the log"};
  result.affordable = std::max(own_.affordable_steps(run), own_.affordable_steps(control_));
  if (experiment.kind == Kind::kSurvey && counts_updates(control_)) own_.note_survey(result.notes);
  discard_folder(run.folder);
  return result;
}

ExperimentResult Experiments::on_events(const Experiment& experiment) {
  const Value asked = Value::Table{{"kind", "events"}, {"period", runs_.setup().recurrence.value().period}};
  const auto made = [&](const Experiment& each) -> const RunResult& {
    const RunResult& run = own_.start(own_.request_like(control_, each, {asked}), Effect::kUnclear);
    discard_folder(run.folder);
    return run;
  };
  if (unmoved_ == nullptr) unmoved_ = &made({Kind::kEvents});
  if (experiment.head_start.steps == 0) return {.notes = notes_of(*unmoved_)};
  const RunResult& moved = made(experiment);
  if (moved.censuses.empty() || moved.censuses.front()->look("cut") == nullptr)
    throw FailedExperiment{{Effect::kUnclear, 0, "the run ended before its total"}};
  return {.live = differences_at_cut(moved, *unmoved_, *unmoved_), .notes = Value::Table{}};
}

const RunResult& Experiments::control_for(const Experiment& experiment) {
  if (experiment.has_the_cases_runs()) return control_;
  Baseline& baseline = baselines_[baseline_key(experiment)];
  if (baseline.control == nullptr) {
    RunRequest request = own_.request_like(control_, experiment, own_.advance_of(experiment));
    request.plan.experiment["finds_thresholds"] = experiment.advance.empty();
    request.plan.shared = control_.plan().shared;
    baseline.control = &own_.start(std::move(request), Effect::kUnclear);
  }
  return *baseline.control;
}

const RunResult& Experiments::donor_for(const Experiment& experiment, const RunResult& first) {
  Baseline& baseline = baselines_[baseline_key(experiment)];
  if (baseline.donor != nullptr) return *baseline.donor;
  baseline.grafts = own_.new_folder("live-values");
  Value::List cuts;
  for (std::size_t i = 1; i < chain_.size(); ++i)
    cuts.push_back(cut_of(i == 1 && !first.was_ended ? first : *chain_[i - 1],
                          chain_[i]->plan().updates_before, counts_updates(control_)));
  const Value donate = Value::Table{{"kind", "donate"}, {"folder", baseline.grafts.string()}, {"cuts", cuts}};
  baseline.donor = &own_.start(own_.request_like(control_, experiment, {donate}), Effect::kUnclear);
  return *baseline.donor;
}

ExperimentResult Experiments::on_resume(const Experiment& experiment) {
  const bool lists = experiment.paths.empty() && experiment.repeat == 0 && experiment.total == 0 &&
                     experiment.advance.empty();
  const RunResult& control = control_for(experiment);
  Baseline& baseline = baselines_[baseline_key(experiment)];
  if (baseline.first == nullptr)
    baseline.first = experiment.total == 0 && experiment.head_start.steps == 0
                         ? chain_.front()
                         : &own_.start(own_.request_like(*chain_.front(), experiment, {}), Effect::kUnclear);
  if (!baseline.first->checkpoint)
    throw FailedExperiment{{Effect::kUnclear, 0, "the first run saved nothing"}};
  const RunResult* donor =
      lists || !experiment.paths.empty() ? &donor_for(experiment, *baseline.first) : nullptr;

  std::vector<Record> records{*baseline.first};
  std::vector<const RunResult*> made{baseline.first};
  for (std::size_t i = 1; i < chain_.size(); ++i) {
    Value::List asked = i + 1 == chain_.size() ? own_.advance_of(experiment) : Value::List{};
    if (donor != nullptr) {
      asked.emplace_back(Value::Table{{"kind", "receive"},
                                      {"folder", baseline.grafts.string()},
                                      {"cut", i - 1},
                                      {"paths", Value::list_of(experiment.paths)},
                                      {"delivered", delivered_}});
    }
    RunRequest request = own_.request_like(*chain_[i], experiment, std::move(asked));
    request.parent = made.back();
    if (!request.parent->checkpoint)
      throw FailedExperiment{{Effect::kUnclear, 0, "a resumed run saved nothing"}};
    const RunResult& run = *made.emplace_back(&own_.start(std::move(request), Effect::kCrash));
    // The cut lies where it turned out to lie in the case.
    records.back().stop = chain_[i - 1]->stop;
    records.back() = up_to_update(records.back(), chain_[i - 1]->updates(), chain_[i - 1]->stop);
    records.emplace_back(run).start = chain_[i]->start;
  }

  Lineage lineage;
  for (const Record& each : records) lineage.push_back(&each);
  ExperimentResult result = compare(lineage, experiment);
  result.notes = donor != nullptr ? notes_of(records.back()) : notes_of(control);
  result.affordable = own_.affordable_steps(control);
  if (lists) {
    list_state_at_cuts(made, *donor, result);
    if (const Value* delivered = result.notes.find("delivered"))
      delivered_ = std::llround(delivered->number());
  } else if (can_compare_live_state(records.back(), control)) {
    result.live = live_differences(records.back(), control);
  }
  for (std::size_t i = 1; i < made.size(); ++i) own_.forget(*made[i]);
  return healed(experiment, result, records.back()).value_or(result);
}

void Experiments::list_state_at_cuts(const Chain& made, const Record& donor, ExperimentResult& result) const {
  const Value notes = notes_of(donor);
  const Words copyable = Node(notes, "the probe's notes").texts_at("copyable");
  Suspects& live = result.live.emplace();
  Suspects later;
  for (std::size_t i = 1; i < made.size(); ++i) {
    const std::string look = i + 1 == made.size() ? "cut" : fmt::format("cut {}", i);
    const Words known = paths_of(live);
    for (const Suspect& each : differences_at_cut(*made[i], donor, control_, look)) {
      if (contains(known, each.path) || (each.expected != "absent" && !contains(copyable, each.path)))
        continue;
      live.push_back(each);
      if (i > 1) later.push_back(each);
    }
  }
  result.notes["at_later_cuts"] = Value::list_of(paths_of(later));

  Suspects carried = later;
  if (policy_.measures_noise) {
    carried = live_differences(*chain_.back(), control_);
    carried.insert(carried.end(), live.begin(), live.end());
  }
  for (std::size_t i = 1; i < made.size(); ++i) {
    const Words paths = carried_over(carried, *made[i], *made[i - 1], control_, donor);
    std::erase_if(carried, [&](const Suspect& each) { return !contains(paths, each.path); });
  }
  result.notes["carried_over"] = Value::list_of(paths_of(carried));
  if (contains(copyable, kBatchesPath))
    live.push_back({.path = std::string(kBatchesPath), .component = Component::kData});
}

// With no trace, weights that have converged again hide a difference. A run that ends where the logs part
// shows whether it was one.
std::optional<ExperimentResult> Experiments::healed(const Experiment& experiment,
                                                    const ExperimentResult& result, const Record& resumed) {
  if (result.impact.effect != Effect::kNone || resumed.trace || !experiment.advance.empty() ||
      experiment.head_start.steps > 0)
    return std::nullopt;
  const auto gap = first_gap(resumed.metrics, control_for(experiment).metrics, policy_.tolerance);
  if (!gap || gap->step <= control_.stop) return std::nullopt;
  Experiment shorter = experiment;
  shorter.total = (gap->step / control_.stop + 1) * control_.stop;
  if (shorter.total >= experiment.total) return std::nullopt;
  ExperimentResult sooner = on_resume(shorter);
  return sooner.impact.is_shown() ? std::optional(std::move(sooner)) : std::nullopt;
}

const Record* Experiments::grant(Request request, const Experiment& experiment) {
  if (&control_for(experiment) == &control_) return runs_.grant(request, chain_, control_);
  RunRequest again = own_.request_like(control_, experiment, own_.advance_of(experiment));
  again.plan.other_hash_seed = request == Request::kSecondControl;
  again.plan.shared = control_.plan().shared;
  const Record*& known = baselines_[baseline_key(experiment)].repeats[request];
  if (known == nullptr)
    known =
        &own_.start(std::move(again), Effect::kUnclear, fmt::format(".repeat-{}", static_cast<int>(request)));
  return known;
}

ExperimentResult Experiments::compare(const Lineage& runs, const Experiment& experiment) {
  const RunResult& control = control_for(experiment);
  Trial trial{Question::kExperiment, runs, {&control}};
  auto answer = judge(trial, policy_);
  while (const auto* request = std::get_if<Request>(&answer)) {
    trial.granted[*request] = grant(*request, experiment);
    answer = judge(trial, policy_);
  }
  const Judgement& judgement = std::get<Judgement>(answer);
  ExperimentResult result{.impact = impact_of(judgement, trial),
                          .copies = {judgement.copies.begin(), judgement.copies.end()},
                          .reach = control.stop};
  // Nothing that was changed after the cut can explain this.
  const bool counts_the_cut = result.impact.begins_in_arithmetic && runs.front()->stop < control.stop;
  if (runs.size() > 1 && result.impact.effect == Effect::kTraining &&
      result.impact.step < runs.front()->stop + (counts_the_cut ? 1 : 0))
    result.impact = {Effect::kUnclear, 0, "the runs differ before the cut"};
  if (result.impact.effect == Effect::kNone && result.impact.step > 0) result.reach = result.impact.step;
  const std::int64_t head_start = experiment.head_start.steps;
  if (result.impact.is_shown() && experiment.skipped + head_start > 0) {
    result.impact.step += experiment.skipped + head_start;
    const bool was_ended_early = experiment.total > 0 && experiment.total <= experiment.skipped;
    if (head_start == 0 && !was_ended_early) result.impact.step = std::min(result.impact.step, control.stop);
    if (result.impact.effect == Effect::kStopping)
      result.impact.detail = "the two runs stop at different steps";
  }
  const std::int64_t updates = control.censuses.empty() ? 0 : control.censuses.front()->updates;
  const std::int64_t tested = counts_updates(control_) ? control_.censuses.front()->updates : control_.stop;
  result.is_over =
      updates > 0 && experiment.advance.empty() && 2 * updates * control_.stop < tested * control.stop;
  return result;
}

}  // namespace ckptcheck
