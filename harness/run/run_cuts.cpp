#include <algorithm>

#include "harness/judge/steps.h"
#include "harness/launch/frameworks.h"
#include "harness/record/cuts.h"
#include "harness/run/runs.h"

// Where the harness ends a run of a case, and at which step that turns out to be.
namespace ckptcheck {
namespace {

// `over` is 0 for the updates of a run that the probe could not follow.
std::int64_t scaled_up(std::int64_t count, std::int64_t by, std::int64_t over) {
  return over == 0 ? count : (count * by + over - 1) / over;
}

std::size_t fewest_files(const std::vector<Saved>& checkpoints) {
  std::optional<std::size_t> fewest;
  for (const Saved& each : checkpoints) fewest = std::min(each.stamps.size(), fewest.value_or(SIZE_MAX));
  return fewest.value_or(0);
}

Words outputs_of(const Record& run) {
  Words paths;
  for (const auto& [path, file] : run.files) {
    if (file.is_checkpoint || file.origin == Origin::kWithSave) continue;
    if (!file.open({}).holds_tensors) paths.push_back(path);
  }
  return paths;
}

}  // namespace

SignalRule Runs::signal_rule(RunId run, const RunResult& whole) const {
  const RunPlan& plan = plans_[run];
  const SignalSpec& signal = plan.spec->signal.value();
  if (!signal.lost_rank.empty() && (!whole.is_probed() || whole.ranks().size() < 2)) {
    throw Unproven(skipped("The case loses one of several ranks, and the probe sees no more than one.",
                           "Start the trainer with two ranks or more."));
  }
  const bool is_placed_by_lines =
      whole.counted_steps && !whole.trace && contains({"forward", "backward", "update"}, signal.phase);
  if (!whole.is_probed() && signal.needs_the_probe() && !is_placed_by_lines) {
    throw Unproven(skipped("Only the probe can place a signal in that phase, and it sees no optimizer.",
                           "The phases step, save and load work for any trainer."));
  }
  const bool by_probe = whole.is_probed() || (whole.counted_steps && !signal.kills);
  if (!by_probe && uses_slurm(trainer())) {
    throw Unproven(skipped(
        "Only the probe can place a signal for a trainer that Slurm starts, and it sees no optimizer.",
        "Run ckptcheck inside the job, and start the trainer without srun."));
  }
  if (!by_probe && !whole.trace && whole.metrics.empty())
    throw Unproven(skipped("Without the probe, a signal is placed by the logged steps.",
                           "Set `metrics` in the trainer file."));
  const std::int64_t before = std::max(plan.stop - 1, plan.start);
  std::int64_t after = before - plan.start;
  if (whole.is_probed()) after = scaled_up(before, whole.updates(), plan.total) - updates_before(run);
  // Only a whole step before it shows whether the emergency save has cut a step short.
  if (by_probe && !whole.is_probed()) after = std::max<std::int64_t>(after, 1);
  return {plan.spec->stop ? after : 0, by_probe, outputs_of(whole)};
}

// Its next start must go on from its last step, unless it has saved an earlier one in answer to the signal.
void Runs::place_signalled_cut(RunId run) {
  RunResult& result = runs_.at(run);
  const RunPlan& plan = plans_[run];
  std::int64_t step = result.trace             ? plan.start + result.updates()
                      : result.metrics.empty() ? plan.start
                                               : result.metrics.back().step;
  if (result.is_probed())
    step = scaled_up(updates_before(run) + result.updates(), plan.total, unbroken(run, plan.total).updates());
  const bool is_counted = result.counted_steps && !result.trace && !plan.spec->signal->kills;
  if (is_counted && fs::exists(result.probe_folder() / "inside_a_step")) {
    throw Unproven(skipped("The script saves on its signal inside one of the steps that the probe counts.",
                           "Set `step_line` in a trainer file to the first line of its innermost loop."));
  }
  if (is_counted) step = plan.start + *result.counted_steps;
  // A log may be sparse.
  if (!result.trace && !is_counted && result.signal->saved && result.saved && !traits_.logs_every_step)
    step = std::max(step, result.saved->step.value_or(step));
  if (plan.spec->signal->kills && (plan.spec->signal->lost_rank.empty() || !result.saved)) step = plan.start;
  result.step_at_save = step = std::clamp(step, plan.start, plan.total);
  move_cut(run, step);
  result.due_updates = result.updates();
  if (!result.is_void() || !plan.spec->resume) return;
  if (plan.spec->signal->kills && result.saved && !result.is_probed()) {
    throw Unproven(skipped("The trainer saved before it could be killed.",
                           "Have it log a step before it saves that step."));
  }
  result.saved = runs_.at(*plan.spec->resume).saved;
  if (result.saved) result.checkpoint = result.written(result.saved->relative);
}

// Whether `next` can only have gone on from the last save of `saver`, whatever step that holds.
bool Runs::took_last_save(const RunResult& saver, const RunResult& next) const {
  if (CheckpointPattern(trainer().checkpoint, trainer().metrics).is_fixed()) return true;
  // Only the weights in a trace can tell the step of a save whose name has none.
  if (!saver.signal && !saver.is_probed()) return false;
  Words read;
  for (const auto& [path, file] : next.files) {
    if (file.is_checkpoint && file.was_read) read.push_back(path);
  }
  return read == Words{saver.last_save.value()} && !next.files.at(read.front()).step;
}

// A save from inside a counted step, or by the handler itself, may hold what was there before the last step.
bool Runs::makes_its_step_again(const RunResult& saver, const RunResult& next) {
  if (!saver.signal || !saver.signal->saved || saver.steps() < 2 || next.trace) return false;
  return (saver.signal->saved_in_handler || saver.spec().signal->needs_the_probe()) &&
         next.counted_steps == next.steps() + 1 && !other_save_taken(next, saver);
}

// A script may also draw its batch before it tests its flag, or make a step that changes nothing.
void Runs::note_uncertain_steps(RunId run, const RunResult& saver) {
  RunResult& result = runs_.at(run);
  const bool saved_on_a_signal = saver.signal && saver.signal->saved && !saver.spec().signal->kills;
  const bool saved_in_a_step = saved_on_a_signal && saver.counted_steps && !saver.trace;
  result.uncertain_steps = saver.uncertain_steps + (saved_in_a_step ? 1 : 0);
  if (result.uncertain_steps > 0 && result.start > 0 && result.counted_as_many_as_remained() &&
      result.counted_steps == unbroken(run, result.total).counted_steps) {
    throw Unproven(
        skipped("The emergency saves may hold step 0, so a resume cannot be told from a fresh start.",
                "Send the signal in a later step."));
  }
}

// The save in which a rank was lost may be complete or not, so the next run may go on from either end of the
// run.
void Runs::place_cut_at_loss(RunId run, const RunResult& next) {
  const RunResult& saver = runs_.at(run);
  if (next.updates() == unbroken(run, saver.total).updates() - updates_before(run)) {
    keep_part(run, up_to_update(saver, 0, saver.start));
  } else if (saver.last_save) {
    keep_part(run, up_to_actual_cut(saver, next, saver.step_at_save, took_last_save(saver, next)));
  }
}

// A void run does not show from which step it resumed, so the run after it does.
void Runs::place_cut_before(RunId void_run, const RunResult& next) {
  const RunId origin = plans_[void_run].spec->resume.value();
  const RunResult& saver = runs_.at(origin);
  if (!saver.last_save || saver.is_void() || !(saver.signal ? saver.signal->saved : saver.was_ended)) return;
  keep_part(origin, up_to_actual_cut(saver, next, saver.step_at_save, took_last_save(saver, next)));
  move_cut(void_run, saver.stop);
}

// A script that saves when it likes may not have saved its last steps, and then rightly makes them again.
void Runs::require_saved_end(const RunResult& saver, const RunResult& resumed) const {
  if (setup_.can_stop() || saver.stop < saver.total || !saver.last_save ||
      progress_of(resumed) <= resumed.steps())
    return;
  const bool is_fixed = CheckpointPattern(trainer().checkpoint, trainer().metrics).is_fixed();
  const std::int64_t step =
      saver.saved.value().step.value_or(up_to_actual_cut(saver, resumed, saver.stop, is_fixed).stop);
  if (step >= saver.stop) return;
  throw Unproven(
      skipped(fmt::format("The script's last save is that of step {}, and not of its last step.", step),
              "Have it save at its end too, or make total a multiple of its interval."));
}

StopRule Runs::stop_rule(RunId run) {
  const RunPlan& plan = plans_[run];
  const RunResult& whole = unbroken(run, plan.total);
  if (plan.spec->signal) return {.signal = signal_rule(run, whole)};
  const CheckpointPattern pattern(trainer().checkpoint, trainer().metrics);
  if (whole.counted_steps) return {std::max<std::int64_t>(plan.stop - plan.start, 1)};
  if (!whole.is_probed() && uses_slurm(trainer())) {
    throw Unproven(
        skipped("Only the probe can hold a trainer that Slurm starts, and it sees no steps.",
                "Pass {stop}, or run ckptcheck inside the job and start the trainer without srun."));
  }
  if (!whole.is_probed())
    return {.files = pattern.is_numbered() ? fewest_files(pattern.find(whole.written())) : 0};
  // The run may go past its save only if the step of that save can be told afterwards.
  const bool shows_weights =
      whole.updates() > 0 && whole.trace->steps.front().after.state.contains(Component::kWeights);
  const bool runs_free = plan.spec->preempted && plan.stop + 1 < plan.total &&
                         (pattern.is_numbered() ? setup_.can_stop() : pattern.is_fixed() && shows_weights);
  const std::int64_t updates =
      scaled_up(plan.stop + (runs_free ? 1 : 0), whole.updates(), plan.total) - updates_before(run);
  return {std::max<std::int64_t>(updates, 1),
          plan.ranks ? static_cast<std::size_t>(*plan.ranks) : whole.ranks().size(), runs_free};
}

void Runs::move_cut(RunId run, std::int64_t step) {
  plans_[run].stop = step;
  if (runs_.contains(run)) runs_.at(run).stop = step;
  for (RunId other = run + 1; other < planned_.size(); ++other) {
    RunPlan& next = plans_[other];
    if (next.spec->resume != run || next.spec->falls_back_to) continue;
    next.start = step;
    if (runs_.contains(other)) runs_.at(other).start = step;
    if (!runs_.contains(other))
      move_cut(other, next.spec->load_only ? step : std::max(next.stop, std::min(step + 1, next.total)));
  }
}

void Runs::keep_part(RunId run, Record part) {
  const bool moves = part.stop != plans_[run].stop;
  static_cast<Record&>(runs_.at(run)) = std::move(part);
  if (moves) move_cut(run, runs_.at(run).stop);
}

// The run has shown from which update it resumed. Its census and its experiments must count from there.
void Runs::recount(RunId run) {
  RunResult& result = runs_.at(run);
  const std::int64_t before = updates_before(run);
  if (!result.is_probed() || before == result.plan().updates_before) return;
  result.censuses = counted_from_earlier(result.censuses, result.plan().updates_before - before);
  result.request.plan.updates_before = plans_[run].updates_before = before;
}

void Runs::place_cut(RunId run) {
  const RunResult& result = runs_.at(run);
  const RunPlan& plan = plans_[run];
  // A script that counts its steps from 0 may name its checkpoints so too.
  const bool names_from_zero =
      traits_.counts_from_zero.value_or(false) && result.saved->step == result.step_at_save - 1;
  const std::optional<std::int64_t> named = names_from_zero ? std::nullopt : result.saved->step;
  const std::int64_t step = result.is_probed() ? scaled_up(updates_before(run) + result.updates(), plan.total,
                                                           unbroken(run, plan.total).updates())
                                               : named.value_or(result.step_at_save);
  move_cut(run, std::clamp(step, std::min(plan.start + 1, plan.total), plan.total));
}

// Only if the updates are not simply the steps is an unbroken run asked how many there should be.
void Runs::count_updates(RunId run) {
  RunResult& result = runs_.at(run);
  const RunPlan& plan = plans_[run];
  std::int64_t before = updates_before(run);
  if (result.updates() == plan.steps() && before == plan.start) return;
  if (result.was_ended || plan.total == 0 || plan.spec->continues_pin || plan.spec->longer_by > 0 ||
      (plan.start == 0 && plan.stop == plan.total && result.updates() > 0)) {
    result.due_updates = result.updates();
    return;
  }
  const std::int64_t whole = unbroken(run, plan.total).updates();
  if (resumes_a_stored_run(run) && !runs_.at(*plan.spec->resume).trace)
    before = whole * plan.start / plan.total;
  const std::int64_t if_steady = whole * plan.stop / plan.total - before;
  // With one update a step, a run that stops elsewhere is wrong. With more, they may only be unevenly spread.
  const bool fits = whole == plan.total || plan.stop == plan.total || result.updates() == if_steady;
  result.steady = whole % plan.total == 0 && fits;
  if (result.steady || plan.stop == plan.total) {
    result.due_updates = if_steady;
  } else if (plan.spec->resume) {
    result.due_updates = unbroken(run, plan.stop).updates() - before;
  } else if (result.updates() < whole) {
    result.due_updates = result.updates();
  }
}

}  // namespace ckptcheck
