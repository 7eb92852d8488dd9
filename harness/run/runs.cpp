#include "harness/run/runs.h"

#include <algorithm>

#include "harness/judge/steps.h"
#include "harness/record/cuts.h"
#include "harness/run/old_runs.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

std::int64_t scaled_up(std::int64_t count, std::int64_t by, std::int64_t over) {
  return (count * by + over - 1) / over;
}

std::size_t fewest_files(const std::vector<Saved>& checkpoints) {
  std::optional<std::size_t> fewest;
  for (const Saved& each : checkpoints) fewest = std::min(each.stamps.size(), fewest.value_or(SIZE_MAX));
  return fewest.value_or(0);
}

}  // namespace

RunResult Runs::start(RunRequest request, std::string_view repeat) {
  request.case_folder = folder_;
  if (request.plan.spec->stored) return open_stored_run(request, trainer(), traits_);
  if (!request.plan.shared) return source_.run(request, traits_);
  Workspace::Control control = source_.shared(request, repeat);
  if (!traits_.counts_from_zero.has_value()) traits_ = control.traits;
  return std::move(control.run);
}

RunResult Runs::execute_aside(RunRequest request) {
  request.plan.shared = false;
  return start(std::move(request));
}

const RunResult& Runs::extra(RunRequest request, std::string_view repeat) {
  const std::string name = request.folder_name += repeat;
  if (extras_.contains(name)) return extras_.at(name);
  request.plan.is_control = true;
  request.plan.ended_by_harness = false;
  request.stop_rule.reset();
  RunResult& run = extras_.emplace(name, start(std::move(request), repeat)).first->second;
  if (run.is_probed() && run.updates() > 0) run.due_updates = run.updates();
  return run;
}

bool Runs::resumes_a_stored_run(RunId run) const {
  const auto parent = plans_[run].spec->resume;
  return parent && plans_[*parent].spec->stored;
}

RunPlan Runs::as_fresh(RunPlan plan) {
  plan.spec = &specs_.emplace_back(RunSpec{.name = plan.name, .place = plan.spec->place});
  std::erase_if(plan.options, [](const OptionUse& use) { return use.value.is_null(); });
  plan.start = plan.updates_before = 0;
  plan.generation = 0;
  plan.block_save.reset();
  return plan;
}

const RunResult& Runs::unbroken(RunId run, std::int64_t stop) {
  while (plans_[run].spec->resume && !resumes_a_stored_run(run)) run = *plans_[run].spec->resume;
  RunPlan plan = plans_[run];
  const bool same = plan.stop == stop && !plan.ended_by_harness && !plan.spec->resume;
  if (plan.spec->resume) plan = as_fresh(std::move(plan));
  if (same && runs_.contains(run)) return runs_.at(run);

  if (!same) plan.name = fmt::format("{}.to-{}", plan.name, stop);
  plan.stop = stop;
  plan.shared = plan.shared || (!same && plan.spec->is_plain());
  const auto source = plan.spec->parent();
  const RunResult& whole = extra({.plan = plan,
                                  .parent = source ? &runs_.at(*source) : nullptr,
                                  .folder_name = plan.name + (same ? ".control" : "")});
  if (auto failure = check_finished(whole, trainer())) throw Unproven(*failure);
  return whole;
}

const RunResult& Runs::unbroken(RunId run) {
  return unbroken(run, setup_.can_stop() ? plans_[run].stop : plans_[run].total);
}

const RunResult* Runs::grant(Request request, const Chain& chain, const RunResult& control) {
  if (request == Request::kResumeFromEnd) return resume_from_end(chain, control);
  if (request == Request::kFreshRun) {
    RunPlan plan = as_fresh(chain.back()->plan());
    plan.name += ".fresh";
    const RunResult& fresh = extra({.plan = plan, .folder_name = plan.name});
    if (fresh.exit.kind == Exit::Kind::kInterrupted) throw Unproven(check_finished(fresh, trainer()).value());
    return fresh.exit.succeeded() ? &fresh : nullptr;
  }
  RunRequest again = control.request;
  again.plan.stop = control.stop;
  again.plan.other_hash_seed = request == Request::kSecondControl;
  again.plan.fast_clock = request == Request::kShiftedClock;
  const bool is_needed = request == Request::kSecondControl || request == Request::kThirdControl;
  again.plan.shared = again.plan.shared && is_needed;
  const std::string repeat = request == Request::kSecondControl  ? ".again"
                             : request == Request::kThirdControl ? ".third"
                                                                 : fmt::format(".later-{}", extras_.size());

  const RunResult& run = extra(std::move(again), repeat);
  const std::optional<Finding> failure = check_finished(run, trainer());
  if (failure && (is_needed || failure->code == "interrupted")) throw Unproven(*failure);
  const RunResult* answer = failure ? nullptr : &run;
  if (is_needed) return answer;
  // A sweep may ask for one after each of its states.
  const RunResult* older = std::exchange(clock_controls_[control.request.folder_name][request], answer);
  if (older != nullptr) release(older->request.folder_name);
  return answer;
}

std::map<Request, const Record*> Runs::granted_before(const RunResult& control) const {
  const auto known = clock_controls_.find(control.request.folder_name);
  if (known == clock_controls_.end()) return {};
  return {known->second.begin(), known->second.end()};
}

const RunResult* Runs::resume_from_end(const Chain& chain, const RunResult& control) {
  const bool has_stop = trainer().passes(trainer().resume, "stop");
  if (!control.saved || chain.front()->stop >= control.stop ||
      (!has_stop && !trainer().passes(trainer().resume, "total")))
    return nullptr;

  RunPlan plan = chain.back()->plan();
  plan.spec = &specs_.emplace_back(
      RunSpec{.name = plan.name, .place = plan.spec->place, .resume = plan.spec->resume});
  std::erase_if(plan.options, [](const OptionUse& use) { return use.value.is_null(); });
  plan.name += ".from-end";
  plan.block_save.reset();
  plan.start = control.stop;
  plan.stop = chain.front()->stop;
  if (!has_stop) plan.total = plan.stop;
  // A loop that tests its step for equality never ends here, and one that trains again is faster than the
  // control.
  constexpr double kShortestTimeout = 20;
  const RunResult& timed = control.spec().stored ? *chain.back() : control;
  plan.timeout =
      std::min(plan.timeout, std::max(kShortestTimeout, 10e-6 * double(timed.ended - timed.began)));

  const RunResult& run = extra({.plan = plan, .parent = &control, .folder_name = plan.name});
  if (run.exit.kind == Exit::Kind::kInterrupted) throw Unproven(check_finished(run, trainer()).value());
  // Under the same arguments only the checkpoint can have made it fail, so it reads that.
  return run.exit.succeeded() || (has_stop && run.exit.kind == Exit::Kind::kExited) ? &run : nullptr;
}

Chain Runs::chain(RunId run) const {
  const auto parent = plans_[run].spec->resume;
  Chain runs = parent ? chain(*parent) : Chain{};
  if (!runs_.at(run).is_void()) runs.push_back(&runs_.at(run));
  return runs;
}

std::int64_t Runs::updates_before(RunId run) const {
  const auto parent = plans_[run].spec->resume;
  if (resumes_a_stored_run(run) && !runs_.at(*parent).trace) return plans_[run].start;
  if (!parent) return 0;
  return updates_before(*parent) + (runs_.at(*parent).is_void() ? 0 : runs_.at(*parent).updates());
}

std::int64_t Runs::step(RunId run, const StepRef& step) const {
  const std::int64_t named =
      step.resolve(plans_[run].total, setup_.trainer.steps_per_epoch, setup_.can_stop()).value();
  return named == planned_[run].start ? plans_[run].start : named;
}

SignalRule Runs::signal_rule(RunId run, const RunResult& whole) const {
  const RunPlan& plan = plans_[run];
  const SignalSpec& signal = plan.spec->signal.value();
  if (!whole.is_probed() && signal.needs_the_probe()) {
    throw Unproven(
        skipped("Only the probe can place a signal inside a step, and it sees no PyTorch optimizer.",
                "The phases step, save and load work for any trainer."));
  }
  if (!whole.is_probed() && !whole.trace && whole.metrics.empty())
    throw Unproven(skipped("Without the probe, a signal is placed by the logged steps.",
                           "Set `metrics` in the trainer file."));
  if (!plan.spec->stop) return {0, whole.is_probed()};
  const std::int64_t before = std::max(plan.stop - 1, plan.start);
  if (!whole.is_probed()) return {before - plan.start};
  return {scaled_up(before, whole.updates(), plan.total) - updates_before(run), true};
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
  // A log may be sparse.
  if (!result.trace && result.signal->saved && result.saved && !traits_.logs_every_step)
    step = std::max(step, result.saved->step.value_or(step));
  if (plan.spec->signal->kills) step = plan.start;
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
  if (result.was_ended || plan.spec->continues_pin || plan.spec->longer_by > 0 ||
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

const RunResult& Runs::execute_run(RunId run) {
  plans_[run].updates_before = updates_before(run);
  const RunPlan& plan = plans_[run];
  if (plan.spec->falls_back_to && plan.start <= plans_[*plan.spec->resume].start) {
    throw Unproven(
        skipped(fmt::format("An earlier cut has moved past step {}, to which run \"{}\" should fall back.",
                            plan.start, plan.name),
                "Save more often."));
  }
  const auto rule = plan.ended_by_harness ? std::optional(stop_rule(run)) : std::nullopt;
  const auto source = plan.spec->parent();
  // A pause in a save could be taken for its end by the rule that stops the run.
  const crash::Injection lag{rule ? crash::Injection::Kind::kNone : crash::Injection::Kind::kLateRanks};
  RunResult& result =
      runs_.emplace(run, start({plan, source ? &runs_.at(*source) : nullptr, {}, plan.name, rule, lag}))
          .first->second;
  if (!result.exit.succeeded() || plan.spec->stored) return result;

  if (const auto parent = plan.spec->resume) {
    const RunResult& saver = runs_.at(*parent);
    const bool one_path = CheckpointPattern(trainer().checkpoint, trainer().metrics).is_fixed();
    if (plan.spec->falls_back_to) keep_part(*parent, up_to_step(saver, plan.start));
    const bool may_have_saved_earlier =
        saver.signal ? saver.signal->saved && !saver.is_void() : saver.was_ended;
    if (may_have_saved_earlier && saver.last_save)
      keep_part(*parent, up_to_actual_cut(saver, result, saver.step_at_save, one_path));
    if (!plan.spec->falls_back_to) require_saved_end(saver, result);
  }
  if (result.signal) return place_signalled_cut(run), result;
  // Its own rotation may have removed what it saved.
  if (result.was_ended && result.saved) place_cut(run);
  if (result.was_ended && result.saved && rule->runs_free && result.saved->step > plan.start &&
      result.saved->step < plan.stop)
    keep_part(run, up_to_step(result, *result.saved->step));
  if (result.is_probed() && (result.was_ended || !plan.ended_by_harness)) count_updates(run);
  return result;
}

}  // namespace ckptcheck
