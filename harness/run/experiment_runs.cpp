#include "harness/run/experiment_runs.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/disk.h"
#include "harness/launch/log.h"
#include "harness/run/file_watch.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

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

Value moving(const std::map<std::string, std::int64_t>& counts, std::int64_t at) {
  Value amounts = Value::Table{};
  for (const auto& [path, amount] : counts) amounts[path] = amount;
  return Value::Table{{"kind", "advance"}, {"at", at}, {"amounts", amounts}};
}

}  // namespace

Value notes_of(const Record& run) {
  return run.censuses.empty() ? Value(Value::Table{}) : run.censuses.front()->notes;
}

bool counts_updates(const Record& run) { return !run.censuses.empty() && run.censuses.front()->updates > 0; }

ExperimentRuns::ExperimentRuns(Runs& runs, const Chain& chain, const RunResult& control)
    : runs_(runs),
      chain_(chain),
      control_(control),
      budget_(runs.trainer().experiment_budget.value_or(
          std::max(kLeastBudget, kControlsInBudget * seconds_of(control)))) {}

ExperimentRuns::~ExperimentRuns() {
  for (const fs::path& folder : folders_) discard_folder(folder);
  discard_folder(cache_in(runs_));
}

bool ExperimentRuns::has_time() const {
  const auto deadline = runs_.setup().deadline;
  return seconds_spent_ < budget_ && (!deadline || std::chrono::steady_clock::now() < *deadline);
}

// A script with no optimizer has no update to go by, so a first survey finds a line that ends each step.
const Value& ExperimentRuns::survey_notes() {
  if (survey_notes_) return *survey_notes_;
  survey_notes_ = Value::Table{};
  const Value survey = Value::Table{{"kind", "survey"}, {"paths", Value::List{}}};
  survey_notes_ =
      notes_of(start(request_like(control_, {Experiment::Kind::kSurvey}, {survey}), Effect::kUnclear));
  return *survey_notes_;
}

Value ExperimentRuns::settings_for(const Experiment& experiment, Value::List experiments) {
  Value settings =
      Value::Table{{"experiments", std::move(experiments)}, {"compile_cache", cache_in(runs_).string()}};
  if (experiment.total > 0 && experiment.advance.empty())
    settings["brief_after"] = control_.updates() + kFullUpdates;
  const Value* boundary = counts_updates(control_) ? nullptr : survey_notes().find("boundary");
  if (boundary != nullptr) settings["boundary"] = *boundary;
  return settings;
}

Value::List ExperimentRuns::advance_of(const Experiment& experiment) const {
  if (experiment.advance.empty()) return {};
  const bool by_updates = counts_updates(control_);
  const std::int64_t cut = by_updates ? chain_.back()->plan().updates_before : chain_.back()->start;
  const std::int64_t tested = by_updates ? control_.censuses.front()->updates : control_.stop;
  Value advance = moving(experiment.advance, cut + 1);
  advance["until"] = cut + (6 * tested);
  return {advance};
}

RunRequest ExperimentRuns::request_like(const RunResult& run, const Experiment& experiment,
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

const RunResult& ExperimentRuns::start(RunRequest request, Effect if_it_fails, std::string_view repeat) {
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
      throw FailedExperiment{{hangs ? Effect::kUnclear : if_it_fails, 0,
                              hangs ? "the run timed out" : "the run ended with " + log_tail(run.log(), 1)}};
    }
    for (const auto& census : run.censuses) {
      if (!census->failure.empty())
        throw FailedExperiment{{Effect::kUnclear, 0, "the probe met " + census->failure}};
    }
    return run;
  } catch (const Unproven& unproven) {
    if (unproven.finding.code == "interrupted") throw;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): as below
  }
  for (const char* part : {"out", kMovedFolder, "layer"}) discard_folder(runs_.folder() / part);
  throw FailedExperiment{{Effect::kUnclear, 0, "what the run wrote could not be read"}};
}

void ExperimentRuns::forget(const RunResult& run) {
  discard_folder(run.folder);
  kept_.remove_if([&](const RunResult& each) { return &each == &run; });
}

const fs::path& ExperimentRuns::new_folder(std::string_view name) {
  const fs::path& folder =
      folders_.emplace_back(runs_.folder() / fmt::format("{}-{}", name, folders_.size() + 1));
  fs::create_directories(folder);
  return folder;
}

std::int64_t ExperimentRuns::affordable_steps(const RunResult& run) const {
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
