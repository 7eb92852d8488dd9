#include "harness/run/signal_checks.h"

#include <algorithm>

#include "harness/explain/findings.h"
#include "harness/launch/frameworks.h"
#include "harness/launch/log.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kSetAFlag =
    "Have the handler only set a flag, and save and exit once the update, the scheduler's step and the "
    "counters "
    "are done.";

std::string_view place_of(const RunResult& run) {
  const std::string& phase = run.spec().signal.value().phase;
  if (run.counted_steps && phase == "forward") return "inside a step, before its update";
  if (run.counted_steps && phase == "backward") return "in the middle of a step's update";
  if (run.counted_steps && phase == "update") return "just after a step's update";
  static const std::map<std::string, std::string_view> kPlaces{
      {"step", "between two steps"},
      {"data", "while a batch is fetched"},
      {"forward", "in the forward pass"},
      {"backward", "in the backward pass"},
      {"accumulation", "inside an accumulation window"},
      {"update", "just after the optimizer's step"},
      {"evaluation", "in an evaluation"},
      {"save", "in a periodic save"},
      {"load", "while the resume is loading"}};
  return kPlaces.at(phase);
}

// "SIGTERM to its process group in the backward pass".
std::string signal_of(const RunResult& run, const TrainerFile& trainer) {
  const SignalSpec& spec = run.spec().signal.value();
  if (!spec.lost_rank.empty()) return fmt::format("SIGKILL to its {} rank in a save", spec.lost_rank);
  if (spec.kills) return "SIGKILL before its first save";
  return fmt::format("SIG{} {} {}{}", trainer.preemption.value().name,
                     uses_slurm(trainer) ? "from Slurm"
                     : spec.to_group     ? "to its process group"
                                         : "to its main process",
                     place_of(run), spec.twice ? ", and again as it saved" : "");
}

Finding about(const RunResult& run, const TrainerFile& trainer, std::string code, const std::string& outcome,
              std::string remedy) {
  Finding finding{.code = std::move(code),
                  .message = fmt::format("Run \"{}\" got {}. {}", run.name, signal_of(run, trainer), outcome),
                  .why = "Each preemption loses the work since the last periodic save, or the whole run.",
                  .remedy = std::move(remedy),
                  .facts = facts_of(run),
                  .step = run.stop,
                  .component = Component::kOther,
                  .place = run.place};
  finding.facts["phase"] = run.spec().signal->phase;
  return finding;
}

bool is_ordinary(const Exit& exit, const Preemption& preemption) {
  if (exit.kind == Exit::Kind::kSignalled) return exit.code == preemption.signal;
  return exit.code == 0 || exit.code == 128 + preemption.signal ||
         std::ranges::count(preemption.exit_codes, exit.code) > 0;
}

bool has_several_ranks(const RunResult& run, const TrainerFile& trainer) {
  return run.ranks().size() > 1 || has_a_launcher(trainer);
}

// The steps that it was seen to make after its signal. An evaluation or a save may come only at the end.
std::int64_t steps_after_signal(const RunResult& run) {
  const std::string& phase = run.spec().signal.value().phase;
  if (phase != "evaluation" && phase != "save") return run.total - run.plan().stop;
  const std::int64_t sent_after = run.signal.value().sent_after;
  if (run.is_probed()) return run.updates() - sent_after;
  if (run.counted_steps) return *run.counted_steps - sent_after;
  if (run.metrics.empty()) return run.start + run.updates() - sent_after;
  return std::ranges::count_if(steps_of(run.metrics), [&](std::int64_t step) { return step > sent_after; });
}

bool has_in_its_log(const RunResult& run, std::string_view text) {
  constexpr int kLines = 60;
  return log_tail(run.log(), kLines).find(text) != std::string::npos;
}

Finding workers_died(const RunResult& run, const TrainerFile& trainer) {
  return about(
      run, trainer, "workers_died",
      fmt::format("Its loader's workers died of that signal, and it then {}{}.", run.signal->exit.text(),
                  run.signal->saved ? "" : " without saving"),
      "Ignore the signal in each worker, with signal.signal(..., signal.SIG_IGN) in a worker_init_fn.");
}

Finding no_save(const RunResult& run, const TrainerFile& trainer) {
  const SignalOutcome& outcome = run.signal.value();
  const bool is_killed_again = run.spec().signal->twice && outcome.exit.kind == Exit::Kind::kSignalled;
  const std::string others =
      outcome.other_files.empty()
          ? ""
          : fmt::format(" It wrote only {}, which is no checkpoint that its next start takes.",
                        join_some(outcome.other_files));
  return about(run, trainer, "no_emergency_save",
               fmt::format("It {} without saving a checkpoint.{}", outcome.exit.text(), others),
               is_killed_again
                   ? "Keep the handler installed while it saves, since a signal often comes twice."
               : !others.empty()
                   ? "Save through the same function as the periodic save, under the same kind of name."
                   : fmt::format("Install a handler, and start the trainer with exec in any shell script. {}",
                                 kSetAFlag));
}

Finding overdue(const RunResult& run, const TrainerFile& trainer) {
  Finding finding = about(run, trainer, "grace_exceeded",
                          fmt::format("It had {}saved, and had not exited, when its grace of {} s was over.",
                                      run.signal->saved ? "" : "not ", trainer.preemption.value().grace),
                          has_several_ranks(run, trainer)
                              ? "Ranks see a signal in different steps, and then wait for each other. "
                                "All-reduce the flag in each step, so that all stop together."
                              : "Look in the log for where it waits. Test the flag after each step, and exit "
                                "after the save. If it only needs longer, raise `grace`.");
  if (!run.signal->exit.last_words.empty()) finding.facts["log"] = run.signal->exit.last_words;
  return finding;
}

// The tables at the top of a periodic checkpoint that the emergency one lacks.
Words parts_missing_in(const RunResult& run, const RunResult& resumed) {
  const auto parts = [](const RunResult& each) {
    std::set<std::string> names;
    for (const auto& [key, leaf] : each.last_save ? each.files.at(*each.last_save).open({}).tree : Tree{})
      names.insert(key.substr(0, key.find('/')));
    return names;
  };
  Words missing;
  if (run.last_save) std::ranges::set_difference(parts(resumed), parts(run), std::back_inserter(missing));
  return missing;
}

bool has_read_the_save_of(const RunResult& resumed, const RunResult& run) {
  const auto file = resumed.files.find(run.last_save.value_or(""));
  return file == resumed.files.end() || file->second.was_read || !file->second.written.empty();
}

std::optional<Finding> cause_in_the_handling(const RunResult& run, const RunResult& resumed,
                                             const TrainerFile& trainer, const Findings& findings) {
  const SignalOutcome& outcome = run.signal.value();
  const SignalSpec& spec = run.spec().signal.value();
  const auto names = [&](Component component) {
    return std::ranges::any_of(findings, [&](const Finding& each) { return each.component == component; });
  };
  if (run.is_void() && run.checkpoint && !fs::exists(*run.checkpoint)) {
    return about(run, trainer, "checkpoint_lost",
                 "By then it had removed the checkpoint that it resumed from.",
                 "Remove an older checkpoint only after a new one is complete.");
  }
  if (spec.kills || (run.is_void() && !outcome.saved)) return std::nullopt;
  if (run.step_at_save == run.start && (names(Component::kStep) || names(Component::kWeights))) {
    return about(run, trainer, "saved_before_loading",
                 "It saved the state that it had not loaded yet, and its next start took that.",
                 "Save on a signal only once the resume is complete.");
  }
  if (!outcome.saved) return names(Component::kStep) ? std::optional(no_save(run, trainer)) : std::nullopt;
  // Nobody sees which objects a run reads from S3.
  if (names(Component::kStep) && names(Component::kWeights) && !trainer.s3_folder &&
      !has_read_the_save_of(resumed, run)) {
    return about(run, trainer, "emergency_save_not_used",
                 fmt::format("It saved {}, but its next start did not take that.", *run.last_save),
                 "Save through the same function as the periodic save, and update whatever marks the latest "
                 "checkpoint.");
  }
  return std::nullopt;
}

// Without a trace, a resume that makes a few steps again ends as an exact one does.
std::optional<Finding> unsaved_steps(const RunResult& run, const RunResult& resumed,
                                     const TrainerFile& trainer) {
  if (run.trace || run.signal.value().saved || run.is_void()) return std::nullopt;
  std::optional<std::int64_t> from =
      run.saved && run.signal->other_files.empty() ? run.saved->step : std::nullopt;
  if (!from && resumed.logs_every_step && !resumed.rewrote_log && !resumed.metrics.empty())
    from = resumed.metrics.front().step - 1;
  if (from) return from < run.stop ? std::optional(no_save(run, trainer)) : std::nullopt;
  return unobserved(fmt::format(
      "Run \"{}\" saved no checkpoint after its signal, and nothing shows at which step run \"{}\" started.",
      run.name, resumed.name));
}

}  // namespace

std::optional<Finding> check_signalled(const RunResult& run, const Setup& setup) {
  const TrainerFile& trainer = setup.trainer;
  const SignalSpec& spec = run.spec().signal.value();
  if (!run.signal) {
    if (!run.exit.succeeded()) return std::nullopt;
    if (!spec.lost_rank.empty())
      return skipped(fmt::format("The {} rank was never seen to write a file of a save.", spec.lost_rank),
                     "Nothing is wrong if another rank saves for it.");
    return skipped(fmt::format("The run was never seen {}, so it got no signal.", place_of(run)),
                   "If the script has that phase, have it come sooner.");
  }
  if (spec.kills) return std::nullopt;
  const SignalOutcome& outcome = *run.signal;
  const Preemption& preemption = trainer.preemption.value();
  // A launcher reports the signal that it passed on as a failure.
  // Under `check`, nobody can list a code that asks for a requeue.
  const bool chose_its_code =
      setup.guesses_signal && outcome.exit.kind == Exit::Kind::kExited && !has_in_its_log(run, "Traceback");
  const bool ended_well =
      is_ordinary(outcome.exit, preemption) || (outcome.saved && (has_a_launcher(trainer) || chose_its_code));
  if (outcome.is_overdue) return overdue(run, trainer);
  if (!ended_well && has_in_its_log(run, "DataLoader worker")) return workers_died(run, trainer);
  if (run.stop == run.total && outcome.exit.succeeded()) {
    // A script may test its flag only now and then, as at the end of an epoch.
    if (steps_after_signal(run) < 3 || 2 * run.plan().stop > run.total)
      return skipped(fmt::format("The run ended with its last step after the signal {}.", place_of(run)),
                     "Raise total.");
    return about(run, trainer, "signal_ignored", "It trained on to its last step.", std::string(kSetAFlag));
  }
  if (run.is_void() && (ended_well || !outcome.saved)) return std::nullopt;
  if (!outcome.saved && ended_well && setup.guesses_signal && outcome.other_files.empty()) {
    return skipped(fmt::format("It handles SIG{}, but saves nothing {}.", preemption.name,
                               spec.twice ? "when that comes twice" : "then"),
                   spec.twice ? "Save on that signal, and ignore it meanwhile." : "Save on that signal.");
  }
  const bool may_find_another = !outcome.other_files.empty() && !trainer.names_checkpoint();
  if (!outcome.saved && (!ended_well || (!run.saved && !may_find_another))) return no_save(run, trainer);
  if (ended_well) return std::nullopt;
  Finding finding = about(
      run, trainer, "signal_exit_code", fmt::format("It saved, but then {}.", outcome.exit.text()),
      "Read the log for the cause. If that code asks for a requeue, list it under `signal_exit_codes`.");
  finding.why = "A scheduler takes that for a crash, and may not start the job again.";
  return finding;
}

void blame_signal(const RunResult& resumed, const TrainerFile& trainer, Findings& findings) {
  const RunResult* run = resumed.request.parent;
  if (run == nullptr || !run->signal) return;
  if (auto unsaved = findings.empty() ? unsaved_steps(*run, resumed, trainer) : std::nullopt)
    return findings.push_back(std::move(*unsaved));
  if (findings.empty() || findings.front().status != Status::kFail) return;
  if (const auto cause = cause_in_the_handling(*run, resumed, trainer, findings)) {
    for (Finding& each : findings) each.is_symptom = true;
    findings.insert(findings.begin(), *cause);
    return;
  }
  if (!run->spec().signal->lost_rank.empty()) {
    for (Finding& each : findings) {
      each.message = fmt::format("After {}: {}", signal_of(*run, trainer), each.message);
      each.facts["phase"] = "save";
      each.remedy =
          "Write each save into a new folder, and have one rank rename that after a barrier, once every rank "
          "has written its part.";
    }
    return;
  }
  const bool is_half_a_step = run->signal->saved_in_handler && run->spec().signal->phase != "step";
  const Words missing = parts_missing_in(*run, resumed);
  for (Finding& each : findings) {
    each.message = fmt::format("After {}: {}", signal_of(*run, trainer), each.message);
    each.facts["phase"] = run->spec().signal->phase;
    if (!missing.empty()) {
      each.message +=
          fmt::format(" The emergency save lacks {}, which a later save has.", join_some(missing));
      each.remedy = "Save through the same function as the periodic save.";
    } else if (is_half_a_step) {
      each.message += " The handler saved at once, in the middle of the step.";
      each.remedy = kSetAFlag;
    } else if (run->signal->saved && run->stop < run->step_at_save && each.component == Component::kRng) {
      each.message +=
          fmt::format(" The emergency save has the weights of step {}, but the run went on to step {}.",
                      run->stop, run->step_at_save);
      each.remedy =
          "A save from inside a step holds an RNG that the step has already drawn from. Save once the step "
          "is complete.";
    }
  }
}

}  // namespace ckptcheck
