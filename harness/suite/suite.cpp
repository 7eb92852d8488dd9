#include "harness/suite/suite.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <chrono>
#include <mutex>
#include <thread>

#include "harness/formats/disk.h"
#include "harness/run/disk_budget.h"
#include "harness/suite/kept_case.h"
#include "harness/suite/kept_folder.h"
#include "harness/suite/known_failures.h"

namespace ckptcheck {
namespace {

CaseResult run_case(const Case& spec, const Setup& setup, Workspace& workspace, const fs::path& folder) {
  TrainerRuns source(setup, workspace);
  CaseResult result = run_case(spec, setup, source, folder);
  result.has_every_run = source.has_kept_all();
  return result;
}

std::vector<Task> tasks_for(const std::vector<Case>& cases, const SuiteOptions& options) {
  std::vector<Task> tasks;
  const auto add = [&](const Case& each, const std::optional<std::string>& fault) {
    constexpr std::size_t kMostTasks = 200'000;
    if (tasks.size() + (each.runs.empty() ? 1 : std::max<std::size_t>(1, options.seeds.size())) > kMostTasks)
      throw Error("with their seeds and faults these are more than {} cases; choose fewer, or pass --shard",
                  kMostTasks);
    if (options.seeds.empty() || each.runs.empty()) return tasks.push_back({&each, fault});
    for (const std::int64_t seed : options.seeds) tasks.push_back({&each, fault, seed});
  };
  for (const Case& each : cases) {
    if (!options.catches || each.invalid) add(each, std::nullopt);
    if (!options.catches) continue;
    for (const std::string& fault : each.catches) add(each, fault);
  }
  if (tasks.empty() && options.catches) throw Error("none of these cases has a `catches` list");
  return tasks;
}

Setup setup_for(const Task& task, const Setup& usual, const SuiteOptions& options) {
  const auto own = options.setups.find(task.spec->name);
  Setup setup = own == options.setups.end() ? usual : own->second;
  if (task.must_catch) setup.fault = task.must_catch;
  setup.seed = task.seed;
  return setup;
}

// A case with a mistake, or one that is skipped, has no runs.
std::vector<DiskBudget::PlannedCase> planned_cases(const std::vector<Task>& tasks, const Setup& usual,
                                                   const SuiteOptions& options) {
  std::vector<DiskBudget::PlannedCase> cases;
  for (const Task& task : tasks) {
    const Setup setup = setup_for(task, usual, options);
    Plan plan = find_mistake(*task.spec, setup) ? Plan{} : make_plan(*task.spec, setup);
    cases.push_back({task.name(), plan.skip ? std::vector<RunPlan>{} : std::move(plan.runs)});
  }
  return cases;
}

// Plain, because trainers pass their paths on to globs, templates and shells.
std::string folder_name(std::size_t index, std::string name) {
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, '-');
  return fmt::format("{}-{}", index + 1, name.substr(0, 100));
}

// Turns the result of a case under a fault into the verdict on whether the case catches it.
void judge_catch(CaseResult& result) {
  Findings& findings = result.verdict.findings;
  if (result.caught_its_fault()) {
    result.status = Status::kPass;
    result.caught_by = findings.front();
    findings.clear();
  } else if (result.status != Status::kError && result.status != Status::kSkip) {
    findings.insert(
        findings.begin(),
        {.code = "fault_not_caught",
         .message = fmt::format("The case does not catch \"{}\": with it injected, {}.", *result.fault,
                                result.status == Status::kFail
                                    ? "no run finishes"
                                    : fmt::format("the result is {}", name_of(result.status))),
         .why = "A trainer with this bug would get through the case.",
         .remedy = "Strengthen the case's expectations, or take the fault off its `catches` list.",
         .place = {result.spec->file.string()}});
    result.status = Status::kFail;
  }
}

// Tries one step on the device that was asked for. If the machine lacks it, even a case that starts no
// trainer is skipped, or the suite would pass without it.
std::optional<Finding> find_device_absent(const Setup& setup, Workspace& workspace) {
  const fs::path folder = workspace.folder() / "device";
  if (!setup.device) return std::nullopt;
  const Value one_step = 1;
  const Case probe{.runs = {{.name = "probe", .stop = StepRef(Node(one_step, ""))}}};
  const Findings findings = run_case(probe, setup, workspace, folder).verdict.findings;
  discard_folder(folder);
  const bool absent =
      status_of(findings) == Status::kSkip && findings.front().facts.find("device") != nullptr;
  return absent ? std::optional(findings.front()) : std::nullopt;
}

// The runs that save and resume, with nothing to judge. Between them they make every step that a control
// makes.
Case without_controls(Case spec) {
  spec.expectations.clear();
  spec.classify.reset();
  for (RunId id = spec.runs.size(); id-- > 0;) {
    const auto starts_from_it = [&](const RunSpec& run) { return run.parent() == id; };
    if (!spec.runs[id].is_plain() || std::ranges::any_of(spec.runs, starts_from_it)) continue;
    spec.runs.erase(spec.runs.begin() + static_cast<std::ptrdiff_t>(id));
    for (RunSpec& run : spec.runs) {
      if (run.resume > id) --*run.resume;
      if (run.init_run > id) --*run.init_run;
    }
  }
  return spec;
}

// A trainer may swallow an error that only overlays cause. So each cause of a failure is met once more under
// tracing, whose verdict stands only if the trainer is then seen to do what overlays refuse.
void rule_out_overlays(CaseResult& result, Setup setup, Workspace& workspace) {
  if (result.status >= Status::kPass || !result.folder || interrupt_signal() != 0) return;
  const Finding& first = result.verdict.findings.front();
  if (contains({"timed_out", "no_room", "not_started", "not_isolated"}, first.code)) return;
  const std::string cause =
      fmt::format("{} {}", first.code, name_of(first.component.value_or(Component::kOther)));
  Isolation& isolation = *workspace.isolation();
  if (isolation.has_a_choice() && workspace.is_not_of_overlays(cause)) return;
  setup.fast = false;
  setup.traced = true;
  const fs::path folder = result.folder->string() + "-traced";
  const Case resumes = without_controls(*result.spec);
  // An ERROR may be a control's own.
  if (isolation.has_a_choice() && result.status != Status::kError && !resumes.runs.empty()) {
    const CaseResult trial = run_case(resumes, setup, workspace, folder);
    discard_folder(folder);
    result.seconds += trial.seconds;
    if (trial.status == Status::kPass && !isolation.needs_tracing())
      return workspace.note_not_of_overlays(cause);
  }
  CaseResult traced = run_case(*result.spec, setup, workspace, folder);
  const double seconds = result.seconds + traced.seconds;
  if (isolation.needs_tracing() && interrupt_signal() == 0) {
    discard_folder(*result.folder);
    result = std::move(traced);
  } else {
    discard_folder(folder);
    workspace.note_not_of_overlays(cause);
  }
  result.seconds = seconds;
}

CaseResult run_task(const Task& task, Setup setup, const SuiteOptions& options, Workspace& workspace,
                    const fs::path& folder) {
  setup.keeps_every_run = options.keep;
  setup.sweeps.stops_at_failure = task.must_catch || options.expects_failures;
  // A recorded run is traced anyway, and a move into {out} then stays the rename that it is in production.
  setup.traced = task.spec->sweeps;
  const bool has_overlays =
      !setup.traced && workspace.isolation() != nullptr && workspace.isolation()->has_a_choice();
  CaseResult result = run_case(*task.spec, setup, workspace, folder);
  // A sweep repeats its own examples, since all its states would take too long.
  const bool confirmed = result.verdict.sweep && result.verdict.sweep->confirmed &&
                         result.verdict.findings.front().facts.find("cause") != nullptr;
  // A forked resume that equals a fresh control once some state is restored did not fail for being forked.
  const bool is_verified = std::ranges::any_of(result.verdict.findings, &Finding::is_verified);
  if (result.forked && result.status < Status::kPass && !options.expects_failures && !confirmed &&
      !is_verified && interrupt_signal() == 0) {
    discard_folder(folder);
    setup.fast = false;
    const CaseResult forked = std::exchange(result, run_case(*task.spec, setup, workspace, folder));
    result.seconds += forked.seconds;
    if (result.status != forked.status) {
      result.how_it_ran.push_back(fmt::format("Forked runs gave {}; this is the verdict of fresh processes.",
                                              name_of(forked.status)));
    }
  }
  if (has_overlays && !setup.sweeps.stops_at_failure) rule_out_overlays(result, setup, workspace);
  settle(result, task, setup, options);

  const std::string cause = result.verdict.findings.empty() ? "" : result.verdict.findings.front().code;
  const bool shows_nothing = result.status >= Status::kPass || cause == "interrupted" || cause == "no_room";
  if (result.folder && !options.keep && (shows_nothing || options.expects_failures) &&
      discard_folder(*result.folder))
    result.folder.reset();
  try {
    if (result.folder) seal_case(result, task, setup, options);
  } catch (const std::runtime_error& error) {
    result.verdict.notes.insert(fmt::format("The kept folder cannot be judged again: {}.", error.what()));
  }
  return result;
}

}  // namespace

void settle(CaseResult& result, const Task& task, const Setup& setup, const SuiteOptions& options) {
  result.verdict.notes.insert(result.how_it_ran.begin(), result.how_it_ran.end());
  result.name = task.name();
  if (task.must_catch) judge_catch(result);
  const bool skips = result.status == Status::kSkip;
  if (skips && options.no_skip) {
    result.status = result.verdict.findings.front().status = Status::kFail;
    result.verdict.findings.front().message += " With --no-skip, that is a failure.";
  }
  if (!task.must_catch && !skips && !options.expects_failures)
    apply_known_failures(result, setup.trainer.known_failures);
}

void sum_up(SuiteResult& suite) {
  MovedCuts moved;
  for (const CaseResult& each : suite.cases) {
    suite.status = std::min(suite.status, each.known_failure ? Status::kPass : each.status);
    moved.insert(moved.end(), each.moved_cuts.begin(), each.moved_cuts.end());
  }
  if (!moved.empty()) suite.advice.push_back(advice_on(moved));
}

GuardedWorkspace::GuardedWorkspace(const Setup& setup, const SuiteOptions& options)
    : workspace_(options.work, setup) {
  janitor_.emplace([&] {
    if (!options.keep) return void(discard_folder(workspace_.folder()));
    workspace_.remove_shared_files();
    mask_kept_folders(workspace_.folder(), setup.trainer);
  });
}

SuiteResult run_suite(const std::vector<Case>& cases, const Setup& setup, const SuiteOptions& options,
                      const SuiteListener& listener) {
  GuardedWorkspace workspace(setup, options);
  return run_suite(cases, setup, options, listener, workspace.get());
}

SuiteResult run_suite(const std::vector<Case>& cases, const Setup& setup, const SuiteOptions& options,
                      const SuiteListener& listener, Workspace& workspace) {
  const auto began = std::chrono::steady_clock::now();
  const std::vector<Task> tasks = tasks_for(cases, options);
  Setup checked = setup;
  checked.device_absent = find_device_absent(setup, workspace);
  workspace.disk().expect(planned_cases(tasks, checked, options), options.keep);
  SuiteResult suite{std::vector<CaseResult>(tasks.size())};
  std::atomic<std::size_t> next{0};
  std::mutex reporting;
  bool has_failed = false;
  const auto carry_out = [&](std::size_t index) {
    const Task& task = tasks[index];
    {
      const std::scoped_lock lock(reporting);
      if (has_failed && options.spare.contains(task.name())) return;
      listener.started(task.name());
    }
    Setup own = setup_for(task, checked, options);
    own.on_experiment = [&](const std::string& what) {
      const std::scoped_lock lock(reporting);
      listener.experiments(task.name(), what);
    };
    suite.cases[index] =
        run_task(task, own, options, workspace, workspace.folder() / folder_name(index, task.name()));
    const std::scoped_lock lock(reporting);
    has_failed = has_failed || suite.cases[index].status == Status::kFail;
    listener.finished(suite.cases[index], tasks.size());
  };
  const auto serve = [&] {
    // The first run of a probed trainer is alone anyway.
    for (std::size_t index = next++; index < tasks.size(); index = next++)
      workspace.disk().run_when_it_fits(index, setup.probes(), [&] { carry_out(index); });
  };
  {
    std::vector<std::jthread> workers(std::min<std::size_t>(options.jobs, tasks.size()));
    for (std::jthread& worker : workers) worker = std::jthread(serve);
  }
  std::erase_if(suite.cases, [](const CaseResult& each) { return each.spec == nullptr; });
  suite.advice = workspace.notes();
  if (workspace.isolation() != nullptr) suite.notes = workspace.isolation()->notes();
  // Each kept case has its own links to the controls' files.
  discard_folder(workspace.folder() / "controls");
  const auto is_kept = [](const CaseResult& each) { return each.folder.has_value(); };
  if (std::any_of(suite.cases.begin(), suite.cases.end(), is_kept)) {
    if (const Words left = mask_kept_folders(workspace.folder(), setup.trainer); !left.empty())
      suite.notes.push_back(fmt::format("Any secrets in {} could not be masked.", join_some(left)));
  }
  sum_up(suite);
  suite.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return suite;
}

}  // namespace ckptcheck
