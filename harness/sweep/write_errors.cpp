#include <algorithm>
#include <utility>

#include "harness/crash/search.h"
#include "harness/run/run_checks.h"
#include "harness/sweep/examination.h"

// The sweep that runs the save again for each error, since the trainer's handling decides what happens next.
namespace ckptcheck {
namespace {

using crash::Injection;
using crash::Operation;

// The names of temp files are random but for their start.
Words starts_of(const std::vector<fs::path>& staged) {
  constexpr std::size_t kLetters = 3;
  Words starts;
  for (const fs::path& path : staged) {
    const std::string name = path.filename().string();
    starts.push_back(path.parent_path() /
                     name.substr(0, std::min(kLetters, name.find_first_of("0123456789"))));
  }
  return starts;
}

std::string name_of(const Injection& injection) {
  using enum Injection::Kind;
  const char* error = injection.kind == kFullDisk      ? "ENOSPC"
                      : injection.kind == kLostRequest ? "lost-request"
                      : injection.kind == kStoreDown   ? "outage"
                                                       : "EIO";
  return fmt::format("{}-{}", error, injection.number);
}

struct Attempt {
  Example example;
  std::size_t failed_at = 0;  // operations before it
  std::string failed_call;
};

class Injector {
 public:
  explicit Injector(Examination& save)
      : save_(save), plan_(save.saver().plan()), also_(starts_of(save.replay().recording().staged)) {
    plan_.start = save.saver().start;
    plan_.stop = save.saver().stop;
    // A run that cannot be told to stop goes on to its end, so that it has time to report the error.
    if (std::exchange(plan_.ended_by_harness, false)) plan_.stop = plan_.total;
    plan_.timeout = save.recoveries().timeout();
    calm_ = crash::read_recording(run_calm(true).recording());
    for (const auto* list : {&calm_.given, &calm_.operations}) {
      for (const Operation& each : *list) usual_names_.insert(each.to.name);
    }
  }

  std::vector<Injection> injections(std::uint64_t seed) const {
    // After one passing error, the next save of a run that goes on would hide the loss.
    const auto io_error = save_.saver().was_ended ? Injection::Kind::kBrokenDisk : Injection::Kind::kOneError;
    std::vector<Injection> all;
    std::set<std::uint64_t> requests;
    const std::size_t most = save_.saver().was_ended ? save_.replay().size() : SIZE_MAX;
    for (const Operation* call : crash::calls_to_fail(calm_, most, seed)) {
      if (call->is_a_request()) {
        if (!requests.insert(call->number).second) continue;
        if (!save_.saver().was_ended) all.push_back({Injection::Kind::kLostRequest, call->number});
        all.push_back({Injection::Kind::kStoreDown, call->number});
        continue;
      }
      if (call->can_run_out_of_space()) all.push_back({Injection::Kind::kFullDisk, call->number, also_});
      all.push_back({io_error, call->number, also_});
    }
    return all;
  }

  // Empty if this execution made too few calls. The caller releases the run.
  std::optional<Attempt> attempt(const Injection& injection, const std::string& name, bool may_fork) {
    const RunResult run = execute(name, injection, may_fork);
    std::optional<crash::Replay> replay(std::in_place, crash::read_recording(run.recording()));
    const std::optional<Operation> failed = replay->recording().failed;
    if (!failed) return std::nullopt;
    Attempt trial{{.story = crash::story_of(*replay, {replay->size()})}};
    trial.failed_call = crash::describe(*failed, calm_.root);
    while (replay->recording().operations.at(trial.failed_at).error == 0) ++trial.failed_at;
    const bool lost_sync = is_lost_sync(*replay, trial.failed_at);
    // A launcher that kills its ranks can cut a call short.
    if (replay->recording().unseen || mismatch_of(*replay, run))
      replay.emplace(snapshot_of(run.folder / "left", run.out(), replay->recording().log));
    const bool silent = run.exit.succeeded() && complaints_in(run) <= complaints_in(run_calm(may_fork));

    Example& example = trial.example;
    example.recording = replay->recording().folder;
    example.recipe = {replay->size()};
    const crash::Image state = replay->image(example.recipe);
    Recoveries& recoveries = save_.recoveries();
    const Recovery recovery = may_fork ? recoveries.from(*replay, state, digest_of(state))
                                       : recoveries.in_a_fresh_process(*replay, state);
    const bool hung = run.exit.kind == Exit::Kind::kTimedOut;
    StateResult& result = example.result = save_.judge(state, recovery, silent);
    Outcome& outcome = result.outcome;
    if ((silent && recovery.kind == Recovery::Kind::kExact && (is_failure(outcome) || lost_sync)) ||
        (hung && !is_failure(outcome))) {
      outcome = Outcome::kNotReported;
      result.recovery.finding.facts = facts_of(run);
    }
    if (hung) result.recovery.kind = Recovery::Kind::kHung;
    example.cause = silent || hung ? unreported(*failed, hung)
                                   : save_.cause_in_order(*replay, state, trial.failed_at, recovery);
    return trial;
  }

  // In fresh processes. Ranks race, so a call's number may be another call's next time.
  Outcome repeat(const Injection& injection, const std::string& name, Outcome sought) {
    constexpr int kMostTries = 4;
    Outcome outcome = Outcome::kUndecided;
    for (int tries = 1; tries <= kMostTries && outcome != sought; ++tries) {
      const std::optional<Attempt> again = attempt(injection, fmt::format("{}.fresh-{}", name, tries), false);
      outcome = again ? again->example.result.outcome : Outcome::kUndecided;
    }
    return outcome;
  }

 private:
  RunResult execute(const std::string& name, const Injection& injection, bool may_fork) {
    plan_.is_control = !may_fork;
    Runs& runs = save_.runs();
    RunResult run = runs.execute_aside({.plan = plan_,
                                        .parent = save_.recoveries().intact().front().saver,
                                        .folder_name = name,
                                        .injection = injection});
    const bool must_succeed = injection.kind == Injection::Kind::kNone || interrupt_signal() != 0;
    if (auto failure = must_succeed ? check_finished(run, runs.trainer()) : std::nullopt)
      throw Unproven(*failure);
    return run;
  }

  // A forked run does not repeat the warnings of its imports.
  const RunResult& run_calm(bool may_fork) {
    if (!calm_runs_.contains(may_fork))
      calm_runs_.emplace(may_fork,
                         execute(may_fork ? "no-error" : "no-error.fresh", {.also = also_}, may_fork));
    return calm_runs_.at(may_fork);
  }

  // A name that the undisturbed save did not use is taken for a random one.
  crash::Digest digest_of(const crash::Image& state) const {
    return crash::digest_of(state, [&](const std::string& path) {
      fs::path general;
      for (const fs::path& part : fs::path(path)) general /= usual_names_.contains(part) ? part : "\n";
      return general.string();
    });
  }

  // Linux drops the pages of a file whose sync fails, although they can still be read for a while.
  bool is_lost_sync(const crash::Replay& replay, std::size_t index) const {
    const std::vector<Operation>& all = replay.recording().operations;
    const Operation& sync = all[index];
    if (sync.action != crash::Action::kSync) return false;
    const bool retried =
        std::any_of(all.begin() + static_cast<std::ptrdiff_t>(index), all.end(), [&](const Operation& each) {
          return each.action == crash::Action::kSync && each.node == sync.node && each.error == 0;
        });
    for (const auto& [path, item] : replay.image({replay.size()})) {
      if (item.node == sync.node)
        return item.is_folder() ? !retried : crash::is_under(path, save_.versions().back().path);
    }
    return sync.node == crash::kRoot && !retried;
  }

  crash::Cause unreported(const Operation& failed, bool hung) const {
    const fs::path& root = calm_.root;
    const std::string call = crash::describe(failed, root);
    const std::string file = crash::shown_path(failed.path, root);
    if (hung) {
      return {"error_hangs_the_run", fmt::format("The run hangs after \"{}\"", call),
              "Pass a writer's error on to the thread or the ranks that wait for it.", file};
    }
    return {
        "error_ignored", fmt::format("The run exits with code 0 and says nothing of \"{}\"", call),
        failed.is_a_request()
            ? "Let a failed upload reach the log or the exit code, also from a background thread."
            : "Check the result of every write, sync, close and rename, also in a background writer, and let "
              "an error "
              "reach the log or the exit code.",
        file};
  }

  Examination& save_;
  RunPlan plan_;
  Words also_;
  std::map<bool, RunResult> calm_runs_;
  crash::Recording calm_;
  std::set<std::string> usual_names_;
};

}  // namespace

void sweep_write_errors(Examination& save, Sweep sweep, Verdict& verdict) {
  Injector injector(save);
  const std::vector<Injection> injections = injector.injections(sweep.seed);
  sweep.found = injections.size();
  SweepTally tally(std::move(sweep), save.runs());
  const auto try_each = [&] {
    for (const Injection& injection : injections) {
      if (!tally.wants_more()) break;
      const std::string name = name_of(injection);
      std::optional<Attempt> trial = injector.attempt(injection, name, true);
      if (trial) tally.add(name, trial->failed_at, trial->failed_call, trial->example.result);
      if (trial && is_failure(trial->example.result.outcome)) {
        trial->example.in_fresh_processes = [&injector, injection, name,
                                             outcome = trial->example.result.outcome] {
          return injector.repeat(injection, name, outcome);
        };
        if (tally.explain(std::move(trial->example))) continue;
      }
      save.runs().release(name);
    }
  };
  tally.fill(try_each, verdict);
}

}  // namespace ckptcheck
