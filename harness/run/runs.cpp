#include "harness/run/runs.h"

#include <algorithm>

#include "harness/record/cuts.h"
#include "harness/run/observations.h"
#include "harness/run/old_runs.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {

RunResult Runs::start(RunRequest request, std::string_view repeat) {
  request.case_folder = folder_;
  if (request.plan.spec->stored) return open_stored_run(request, trainer(), traits_);
  if (!request.plan.shared) return source_.run(request, traits_);
  Workspace::Control control = source_.shared(request, repeat);
  if (!traits_.counts_from_zero.has_value()) {
    traits_ = control.traits;
  } else if (!control.traits.counts_from_zero.has_value()) {
    count_in_steps(control.run, traits_);
  }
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
  const bool is_needed = request < Request::kShiftedClock;
  again.plan.shared = again.plan.shared && is_needed;
  static const Words kRepeats{".again", ".third", ".fourth", ".fifth", ".sixth"};
  const std::string repeat =
      is_needed ? kRepeats.at(static_cast<std::size_t>(request)) : fmt::format(".later-{}", extras_.size());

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

const RunResult& Runs::execute_run(RunId run, std::string_view repeat) {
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
  const std::string folder = plan.name + std::string(repeat);
  RunResult& result =
      runs_.emplace(run, start({plan, source ? &runs_.at(*source) : nullptr, {}, folder, rule, lag}))
          .first->second;
  if (!result.exit.succeeded() || plan.spec->stored) return result;
  if (!traits_.counts_from_zero.has_value() && logs_past_an_early_stop(result)) {
    unbroken(run, plan.total);
    count_in_steps(result, traits_);
  }

  if (const auto parent = plan.spec->resume) {
    const RunResult& saver = runs_.at(*parent);
    if (plan.spec->falls_back_to) keep_part(*parent, up_to_step(saver, plan.start));
    const bool may_have_saved_earlier =
        saver.signal ? saver.signal->saved && !saver.is_void() : saver.was_ended;
    if (saver.signal && !saver.spec().signal->lost_rank.empty() && !saver.is_void()) {
      place_cut_at_loss(*parent, result);
    } else if (makes_its_step_again(saver, result)) {
      keep_part(*parent, up_to_update(saver, 0, saver.stop - 1));
    } else if (may_have_saved_earlier && saver.last_save) {
      keep_part(*parent, up_to_actual_cut(saver, result, saver.step_at_save, took_last_save(saver, result)));
    }
    if (saver.is_void() && saver.spec().resume) place_cut_before(*parent, result);
    // The probe counted its way to the total from a later step than the checkpoint has turned out to hold.
    if (result.was_ended_at_total && plan.start < result.plan().start && repeat.empty()) {
      runs_.erase(run);
      return execute_run(run, fmt::format(".from-{}", plan.start));
    }
    recount(run);
    note_uncertain_steps(run, saver);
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
