#include "harness/suite/make_pin.h"

#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/explain/explain.h"
#include "harness/explain/findings.h"
#include "harness/formats/disk.h"
#include "harness/judge/upgrade/upgrade.h"
#include "harness/run/hearing.h"
#include "harness/run/run_checks.h"
#include "harness/suite/pin_files.h"
#include "harness/suite/upgrade_case.h"

namespace ckptcheck {
namespace {

using Log = std::function<void(const std::string&)>;

// In the case that makes the pin, and in the one that resumes from it.
constexpr RunId kWhole = 0, kFirst = 1, kSecond = 2;
constexpr RunId kPinned = 0, kPinnedResume = 1, kToday = 2;

Case restart_case(std::int64_t cut) {
  const std::string text = fmt::format(
      "[runs.whole]\n[runs.first]\nstop = {}\n[runs.second]\nresume = 'first'\n"
      "[[expect]]\nrun = 'second'\ncontinues = 'whole'\n",
      cut);
  return std::move(
      read_cases({"pin.toml", text, CaseInputs{}, true}, "pin", {}, expectation_kinds()).front());
}

Plan plan_of(const Case& spec, const Setup& setup) {
  if (spec.invalid) throw Unproven(*spec.invalid);
  Plan plan = make_plan(spec, setup);
  if (plan.skip) throw Unproven(*plan.skip);
  for (RunPlan& run : plan.runs) {
    run.looks_at_start = run.hashes_as_files = true;
    run.shared = false;
  }
  return plan;
}

fs::path new_case_folder(const Workspace& workspace) {
  return fs::canonical(make_unique_folder(workspace.folder() / "pin-"));
}

// The runs of one case, in a folder that goes with them.
class CaseRuns {
 public:
  CaseRuns(Case spec, const Setup& setup, Workspace& workspace)
      : spec_(std::move(spec)),
        plan_(plan_of(spec_, setup)),
        source_(setup, workspace),
        runs_(plan_, setup, source_, new_case_folder(workspace)) {}
  CaseRuns(const CaseRuns&) = delete;
  CaseRuns& operator=(const CaseRuns&) = delete;
  ~CaseRuns() { discard_folder(runs_.folder()); }

  Runs& operator*() { return runs_; }
  Runs* operator->() { return &runs_; }

  // One more execution of a run that resumes.
  RunResult again(RunId run, const std::string& name, const std::function<void(RunPlan&)>& change) {
    RunPlan plan = plan_.runs.at(run);
    const RunResult& parent = runs_.run(plan.spec->resume.value());
    plan.name = name;
    plan.start = parent.stop;
    plan.updates_before = parent.updates();
    change(plan);
    RunResult result = runs_.execute_aside({.plan = plan, .parent = &parent, .folder_name = name});
    result.due_updates = result.updates();
    if (result.exit.kind == Exit::Kind::kInterrupted)
      throw Unproven(check_finished(result, runs_.trainer()).value());
    return result;
  }

 private:
  Case spec_;
  Plan plan_;
  TrainerRuns source_;
  Runs runs_;
};

class Maker {
 public:
  Maker(const Setup& setup, Workspace& workspace, std::int64_t cut, Pin& pin, const Log& log)
      : setup_(setup),
        workspace_(workspace),
        direct_(restart_case(cut), setup, workspace),
        pin_(pin),
        log_(log) {}

  PinOutcome make() && {
    for (const RunId run : {kWhole, kFirst, kSecond}) {
      log_(Words{"running without a break", "running up to a save", "resuming"}.at(run));
      if (const auto failure = check_finished(direct_->execute_run(run), setup_.trainer))
        throw Unproven(*failure);
    }
    if (!hear_the_resume()) return std::move(outcome_);
    if (!store(PinnedFiles::kNeeded) && !store(PinnedFiles::kAll)) throw Unproven(needs_what_a_pin_lacks());
    return std::move(outcome_);
  }

 private:
  const RunResult& second() { return direct_->run(kSecond); }

  // An old checkpoint can be no better than the resume that was written for it, so an inexact one is recorded
  // as it is. One that loses the weights or the step is no resume at all.
  bool hear_the_resume() {
    using Kind = Ground::Kind;
    using enum Component;
    Policy policy = policy_of(setup_.trainer);
    policy.measures_noise = false;  // a pin records its own noise
    const Heard heard =
        hear(*direct_, Question::kContinues, direct_->chain(kSecond), direct_->chain(kWhole), policy);
    const Findings findings = explain(heard.judgement, heard.trial);
    const bool trains_otherwise = std::ranges::any_of(heard.judgement.grounds, [](const Ground& each) {
      return each.kind >= Kind::kNotRestored && each.kind <= Kind::kEndsOtherwise;
    });
    for (const Finding& each : findings) {
      const bool is_no_resume =
          each.code != "diverged" &&
          (each.component == kStep || each.component == kWeights || each.component == kKeys);
      if (each.status == Status::kError || each.code == "loss_not_finite" ||
          (each.status == Status::kFail && is_no_resume))
        return outcome_.findings = findings, false;
      if (each.status != Status::kFail || each.is_symptom) continue;
      if (trains_otherwise) pin_.baseline.inexact.insert(each.component.value_or(kOther));
      if (pin_.inexactness.empty()) pin_.inexactness = as_pinned(each.message, second(), setup_.trainer);
    }
    if (!pin_.inexactness.empty()) {
      outcome_.notes.push_back(
          fmt::format("The resume is not exact, and the pin records it as it is. {} Fix that with `ckptcheck "
                      "check`, and pin again.",
                      pin_.inexactness));
    }
    return true;
  }

  Finding needs_what_a_pin_lacks() const {
    return {
        .status = Status::kError,
        .code = "not_relocatable",
        .message =
            "The trainer resumes from its own checkpoint, but not in the same way from the pin's copy. " +
            trouble_,
        .why = "A pin holds only the output folder, with no secret and no absolute path outside the project.",
        .remedy =
            "Keep all state in the output folder, and take paths and secrets from the command line or the "
            "environment, not from the checkpoint. A checksum of a file that holds a path does not survive "
            "either.",
        .facts = facts_};
  }

  // Otherwise the trainer does not repeat itself, which the baseline measures.
  bool is_the_copys_fault(const RunResult& repeat) {
    facts_ = facts_of(repeat);
    trouble_ = repeat.exit.succeeded() ? "It trains differently." : fmt::format("It {}.", repeat.exit.text());
    if (!repeat.exit.succeeded()) return true;
    if (train_alike(repeat, second(), pin_.baseline)) return false;
    if (!repeats_itself_)
      repeats_itself_ =
          train_alike(direct_.again(kSecond, "again", [](RunPlan&) {}), second(), pin_.baseline);
    return *repeats_itself_;
  }

  // False if a resume from those files goes otherwise.
  bool store(PinnedFiles which) {
    remove_folder(pin_.folder);
    fs::create_directories(pin_.folder);
    pin_.saved = {pin_.saved.name};
    pin_.continued = {pin_.continued.name};
    pin_.total = second().total;
    pin_.step = second().start;
    pin_.counts_from_zero = direct_->traits().counts_from_zero;
    pin_.counts_per_step = direct_->traits().counts_per_step;
    pin_.baseline.processor = second().processor;
    const Words masked = store_runs(direct_->run(kFirst), second(), setup_.trainer, which, pin_);
    write_manifest(pin_);

    CaseRuns copied(upgrade_case(pin_.folder, {}), setup_, workspace_);
    copied->execute_run(kPinned);
    log_("resuming from the pin");
    const RunResult repeat = copied.again(kToday, "repeat", [](RunPlan& plan) { plan.fast_clock = true; });
    if (is_the_copys_fault(repeat)) return false;
    log_("measuring the effect of rounding");
    const RunResult rounded =
        copied.again(kToday, "rounded", [](RunPlan& plan) { plan.other_rounding = true; });
    const bool is_measured = rounded.exit.succeeded() && rounded.updates() == second().updates();
    measure_baseline(
        {&direct_->run(kWhole), &second(), &repeat, is_measured ? &rounded : nullptr, &direct_->run(kFirst)},
        pin_.baseline);
    write_manifest(pin_);

    if (!masked.empty())
      outcome_.notes.push_back(fmt::format("The secrets in {} are stored as ***.", join_some(masked)));
    if (!is_measured)
      outcome_.notes.emplace_back(
          "The trainer did not finish under other rounding, so an upgrade allows only fixed bounds for "
          "that.");
    copied->execute_run(kPinnedResume);
    try_upgrade(*copied, repeat);
    return true;
  }

  // A pin that its own code does not pass would be of no use.
  void try_upgrade(Runs& runs, const RunResult& repeat) {
    const Upgrade upgrade{pin_.baseline, {}, repeat.processor};
    Policy policy = policy_of(setup_.trainer);
    policy.upgrade = &upgrade;
    const Heard heard =
        hear(runs, Question::kUpgrades, {&runs.run(kPinned), &repeat}, runs.chain(kPinnedResume), policy);
    outcome_.findings = explain(heard.judgement, heard.trial);
    if (!outcome_.findings.empty() && repeats_itself_ == false) {
      outcome_.findings = {not_reproducible(second().name, "", second().start + 1)};
      outcome_.findings.front().message =
          "Two resumes from one checkpoint train differently, and by more than rounding.";
    }
  }

  const Setup& setup_;
  Workspace& workspace_;
  CaseRuns direct_;
  Pin& pin_;
  const Log& log_;
  PinOutcome outcome_;
  std::optional<bool> repeats_itself_;
  std::string trouble_;
  Value facts_;
};

}  // namespace

PinOutcome make_pin(const Setup& setup, Workspace& workspace, const std::vector<std::int64_t>& cuts, Pin& pin,
                    const Log& log) {
  PinOutcome outcome;
  for (const std::int64_t cut : cuts) {
    try {
      return Maker(setup, workspace, cut, pin, log).make();
    } catch (const Unproven& unproven) {
      outcome.findings = {unproven.finding};
      if (unproven.finding.status != Status::kSkip) break;
      outcome.findings.front().status = Status::kError;
    }
  }
  return outcome;
}

}  // namespace ckptcheck
