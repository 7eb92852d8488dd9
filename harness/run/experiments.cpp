#include "harness/run/experiments.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/disk.h"
#include "harness/judge/census_differences.h"
#include "harness/judge/impact.h"
#include "harness/judge/judge.h"
#include "harness/judge/logs.h"
#include "harness/launch/log.h"
#include "harness/record/cuts.h"
#include "harness/run/experiment_log.h"
#include "harness/run/file_watch.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

using Kind = Experiment::Kind;

constexpr double kLeastBudget = 300;      // seconds, unless the trainer file says otherwise
constexpr double kControlsInBudget = 20;  // and the share of it that the steps of one longer run may take
// A run that is just too short for a verdict wastes its time, and whether it is would depend on the machine's
// load. It may take this many shares instead.
constexpr double kMostShares = 4;
constexpr std::int64_t kMostSteps = 20'000;
constexpr double kMostBytes = 256 << 20;   // that one longer run may write
constexpr std::int64_t kFullUpdates = 32;  // after the cut, from which on a longer run's trace is brief

double seconds_of(const Record& run) { return 1e-6 * double(run.ended - run.began); }

// JAX would compile the same functions again in each experiment.
fs::path cache_in(const Runs& runs) { return runs.folder() / "compiled"; }

std::string baseline_key(const Experiment& experiment) {
  return key_of({.kind = Kind::kResume,
                 .total = experiment.total,
                 .advance = experiment.advance,
                 .head_start = experiment.head_start});
}

Value moving(const std::map<std::string, std::int64_t>& counts, std::int64_t at) {
  Value amounts = Value::Table{};
  for (const auto& [path, amount] : counts) amounts[path] = amount;
  return Value::Table{{"kind", "advance"}, {"at", at}, {"amounts", amounts}};
}

Value notes_of(const Record& run) {
  return run.censuses.empty() ? Value(Value::Table{}) : run.censuses.front()->notes;
}

bool counts_updates(const Record& run) { return !run.censuses.empty() && run.censuses.front()->updates > 0; }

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

Experiments::Experiments(Runs& runs, const Chain& chain, const RunResult& control, const Policy& policy)
    : runs_(runs),
      chain_(chain),
      control_(control),
      policy_(policy),
      budget_(runs.trainer().experiment_budget.value_or(
          std::max(kLeastBudget, kControlsInBudget * seconds_of(control)))) {}

Experiments::~Experiments() {
  for (const fs::path& folder : folders_) discard_folder(folder);
  discard_folder(cache_in(runs_));
}

bool Experiments::has_time() const {
  const auto deadline = runs_.setup().deadline;
  return seconds_spent_ < budget_ && (!deadline || std::chrono::steady_clock::now() < *deadline);
}

ExperimentResult Experiments::run(const Experiment& experiment) {
  try {
    if (experiment.kind == Kind::kEvents) return on_events(experiment);
    return experiment.kind == Kind::kResume ? on_resume(experiment) : on_control(experiment);
  } catch (const Failure& failure) {
    return {.impact = failure.impact, .notes = Value::Table{}};
  }
}

// A script with no optimizer has no update to go by, so a first survey finds a line that ends each step.
const Value& Experiments::survey_notes() {
  if (survey_notes_) return *survey_notes_;
  survey_notes_ = Value::Table{};
  const Value survey = Value::Table{{"kind", "survey"}, {"paths", Value::List{}}};
  survey_notes_ = notes_of(start(request_like(control_, {Kind::kSurvey}, {survey}), Effect::kUnclear));
  return *survey_notes_;
}

Value Experiments::settings_for(const Experiment& experiment, Value::List experiments) {
  Value settings =
      Value::Table{{"experiments", std::move(experiments)}, {"compile_cache", cache_in(runs_).string()}};
  if (experiment.total > 0 && experiment.advance.empty())
    settings["brief_after"] = control_.updates() + kFullUpdates;
  const Value* boundary = counts_updates(control_) ? nullptr : survey_notes().find("boundary");
  if (boundary != nullptr) settings["boundary"] = *boundary;
  return settings;
}

Value::List Experiments::advance_of(const Experiment& experiment) const {
  if (experiment.advance.empty()) return {};
  const bool by_updates = counts_updates(control_);
  const std::int64_t cut = by_updates ? chain_.back()->plan().updates_before : chain_.back()->start;
  const std::int64_t tested = by_updates ? control_.censuses.front()->updates : control_.stop;
  Value advance = moving(experiment.advance, cut + 1);
  advance["until"] = cut + (6 * tested);
  return {advance};
}

RunRequest Experiments::request_like(const RunResult& run, const Experiment& experiment,
                                     Value::List experiments) {
  RunRequest request = run.request;
  RunPlan& plan = request.plan;
  if (&run == &control_) {
    plan.stop = control_.stop;
    plan.ended_by_harness = false;
    request.stop_rule.reset();
  }
  if (experiment.total > 0) {
    if (&run == &control_ || &run == chain_.back()) {
      plan.stop = experiment.total;
      plan.ended_by_harness = false;
      request.stop_rule.reset();
    }
    plan.total = experiment.total;
  }
  plan.shared = false;
  // A resumed run must take its head start from the checkpoint.
  if (experiment.head_start.steps > 0 && !run.resumes)
    experiments.insert(experiments.begin(), moving(experiment.head_start.counts, 1));
  plan.experiment = settings_for(experiment, std::move(experiments));
  // A changed value may keep a loop from ending.
  const double longer = experiment.total > 0 ? 2 * kMostShares * budget_ / kControlsInBudget : 0;
  plan.timeout = std::min(plan.timeout, 20 + (5 * seconds_of(control_)) + longer);
  return request;
}

const RunResult& Experiments::start(RunRequest request, Effect if_it_fails, std::string_view repeat) {
  request.folder_name =
      fmt::format("{}.experiment-{}", chain_.back()->request.folder_name, folders_.size() + 1);
  folders_.push_back(runs_.folder() / "runs" / request.folder_name);
  try {
    RunResult& run = kept_.emplace_back(runs_.execute_experiment(std::move(request), repeat));
    seconds_spent_ += seconds_of(run);
    if (run.exit.kind == Exit::Kind::kInterrupted)
      throw Unproven(check_finished(run, runs_.trainer()).value());
    if (!run.exit.succeeded()) {
      const bool hangs = run.exit.kind == Exit::Kind::kTimedOut;
      throw Failure{{hangs ? Effect::kUnclear : if_it_fails, 0,
                     hangs ? "the run timed out" : "the run ended with " + log_tail(run.log(), 1)}};
    }
    for (const auto& census : run.censuses) {
      if (!census->failure.empty()) throw Failure{{Effect::kUnclear, 0, "the probe met " + census->failure}};
    }
    return run;
  } catch (const Unproven& unproven) {
    if (unproven.finding.code == "interrupted") throw;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): as below
  }
  for (const char* part : {"out", kMovedFolder, "layer"}) discard_folder(runs_.folder() / part);
  throw Failure{{Effect::kUnclear, 0, "what the run wrote could not be read"}};
}

ExperimentResult Experiments::on_control(const Experiment& experiment) {
  Value asked = Value::Table{{"kind", "survey"}, {"paths", Value::list_of(experiment.paths)}};
  if (experiment.kind != Kind::kSurvey) {
    asked["kind"] = "perturb";
    asked["is_gentle"] = experiment.kind == Kind::kNudge;
    const Value* loops = survey_notes().find("loops");
    asked["loops"] = loops != nullptr ? *loops : Value::List{};
  }
  RunRequest request = request_like(control_, experiment, {asked});
  request.plan.experiment["finds_thresholds"] = experiment.kind == Kind::kSurvey;
  const RunResult& run = start(std::move(request), Effect::kCrash);

  ExperimentResult result =
      experiment.kind == Kind::kSurvey ? ExperimentResult{} : compare({&run}, experiment);
  result.notes = notes_of(run);
  if (result.impact.effect == Effect::kNone && experiment.kind != Kind::kSurvey &&
      steps_of(run.metrics) != steps_of(control_.metrics))
    result.impact = {Effect::kFiles, control_.stop, "the log"};
  result.affordable = std::max(affordable_steps(run), affordable_steps(control_));
  if (experiment.kind == Kind::kSurvey && counts_updates(control_)) survey_notes_ = result.notes;
  discard_folder(run.folder);
  return result;
}

ExperimentResult Experiments::on_events(const Experiment& experiment) {
  const Value asked = Value::Table{{"kind", "events"}, {"period", runs_.setup().recurrence.value().period}};
  const auto made = [&](const Experiment& each) -> const RunResult& {
    const RunResult& run = start(request_like(control_, each, {asked}), Effect::kUnclear);
    discard_folder(run.folder);
    return run;
  };
  if (unmoved_ == nullptr) unmoved_ = &made({Kind::kEvents});
  if (experiment.head_start.steps == 0) return {.notes = notes_of(*unmoved_)};
  const RunResult& moved = made(experiment);
  if (moved.censuses.empty() || moved.censuses.front()->look("cut") == nullptr)
    throw Failure{{Effect::kUnclear, 0, "the run ended before its total"}};
  return {.live = differences_at_cut(moved, *unmoved_, *unmoved_), .notes = Value::Table{}};
}

const RunResult& Experiments::control_for(const Experiment& experiment) {
  if (experiment.has_the_cases_runs()) return control_;
  Baseline& baseline = baselines_[baseline_key(experiment)];
  if (baseline.control == nullptr) {
    RunRequest request = request_like(control_, experiment, advance_of(experiment));
    request.plan.experiment["finds_thresholds"] = experiment.advance.empty();
    request.plan.shared = control_.plan().shared;
    baseline.control = &start(std::move(request), Effect::kUnclear);
  }
  return *baseline.control;
}

const RunResult& Experiments::donor_for(const Experiment& experiment, const RunResult& first) {
  Baseline& baseline = baselines_[baseline_key(experiment)];
  if (baseline.donor != nullptr) return *baseline.donor;
  baseline.grafts =
      folders_.emplace_back(runs_.folder() / fmt::format("live-values-{}", folders_.size() + 1));
  fs::create_directories(baseline.grafts);
  Value::List cuts;
  for (std::size_t i = 1; i < chain_.size(); ++i)
    cuts.push_back(cut_of(i == 1 && !first.was_ended ? first : *chain_[i - 1],
                          chain_[i]->plan().updates_before, counts_updates(control_)));
  const Value donate = Value::Table{{"kind", "donate"}, {"folder", baseline.grafts.string()}, {"cuts", cuts}};
  baseline.donor = &start(request_like(control_, experiment, {donate}), Effect::kUnclear);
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
                         : &start(request_like(*chain_.front(), experiment, {}), Effect::kUnclear);
  if (!baseline.first->checkpoint) throw Failure{{Effect::kUnclear, 0, "the first run saved nothing"}};
  const RunResult* donor =
      lists || !experiment.paths.empty() ? &donor_for(experiment, *baseline.first) : nullptr;

  std::vector<Record> records{*baseline.first};
  std::vector<const RunResult*> made{baseline.first};
  for (std::size_t i = 1; i < chain_.size(); ++i) {
    Value::List asked = i + 1 == chain_.size() ? advance_of(experiment) : Value::List{};
    if (donor != nullptr) {
      asked.emplace_back(Value::Table{{"kind", "receive"},
                                      {"folder", baseline.grafts.string()},
                                      {"cut", i - 1},
                                      {"paths", Value::list_of(experiment.paths)},
                                      {"delivered", delivered_}});
    }
    RunRequest request = request_like(*chain_[i], experiment, std::move(asked));
    request.parent = made.back();
    if (!request.parent->checkpoint) throw Failure{{Effect::kUnclear, 0, "a resumed run saved nothing"}};
    const RunResult& run = *made.emplace_back(&start(std::move(request), Effect::kCrash));
    // The cut lies where it turned out to lie in the case.
    records.back().stop = chain_[i - 1]->stop;
    records.back() = up_to_update(records.back(), chain_[i - 1]->updates(), chain_[i - 1]->stop);
    records.emplace_back(run).start = chain_[i]->start;
  }

  Lineage lineage;
  for (const Record& each : records) lineage.push_back(&each);
  ExperimentResult result = compare(lineage, experiment);
  result.notes = donor != nullptr ? notes_of(records.back()) : notes_of(control);
  result.affordable = affordable_steps(control);
  if (lists) {
    list_state_at_cuts(made, *donor, result);
    if (const Value* delivered = result.notes.find("delivered"))
      delivered_ = std::llround(delivered->number());
  } else if (can_compare_live_state(records.back(), control)) {
    result.live = live_differences(records.back(), control);
  }
  for (std::size_t i = 1; i < made.size(); ++i) {
    discard_folder(made[i]->folder);
    kept_.remove_if([&](const RunResult& each) { return &each == made[i]; });
  }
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
  RunRequest again = request_like(control_, experiment, advance_of(experiment));
  again.plan.other_hash_seed = request == Request::kSecondControl;
  again.plan.shared = control_.plan().shared;
  const Record*& known = baselines_[baseline_key(experiment)].repeats[request];
  if (known == nullptr)
    known = &start(std::move(again), Effect::kUnclear, fmt::format(".repeat-{}", static_cast<int>(request)));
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
    if (head_start == 0) result.impact.step = std::min(result.impact.step, control.stop);
    if (result.impact.effect == Effect::kStopping)
      result.impact.detail = "the two runs stop at different steps";
  }
  const std::int64_t updates = control.censuses.empty() ? 0 : control.censuses.front()->updates;
  const std::int64_t tested = counts_updates(control_) ? control_.censuses.front()->updates : control_.stop;
  result.is_over =
      updates > 0 && experiment.advance.empty() && 2 * updates * control_.stop < tested * control.stop;
  return result;
}

std::int64_t Experiments::affordable_steps(const RunResult& run) const {
  const double seconds = run.censuses.empty()
                             ? seconds_of(run)
                             : run.censuses.front()->seconds_training.value_or(seconds_of(run));
  const double usual = budget_ / kControlsInBudget;
  const double to_be_far = seconds * double{kStepsForFixed} / double(std::max<std::int64_t>(run.stop, 1));
  const double allowed = to_be_far <= kMostShares * usual ? std::max(usual, to_be_far) : usual;
  double factor = std::min(allowed, control_.plan().timeout / 3) / std::max(seconds, 1e-6);
  // Only what it writes again and again under new names grows with its length.
  std::map<std::string, std::pair<std::set<std::string>, double>> families;
  for (const fs::path& file : entries_under(run.out())) {
    auto& [names, bytes] = families[family_of(file.begin()->string())];
    names.insert(file.begin()->string());
    bytes += double(size_now(run.out() / file));
  }
  for (const auto& [family, found] : families) {
    if (found.first.size() > 1) factor = std::min(factor, kMostBytes / std::max(found.second, 1.0));
  }
  return std::llround(std::min(factor * double(run.stop), double(kMostSteps)));
}

}  // namespace ckptcheck
