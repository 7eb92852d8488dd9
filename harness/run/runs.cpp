#include "harness/run/runs.h"

#include <algorithm>

#include "harness/run/actual_cut.h"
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

// Runs with equal keys would do the same.
std::string key_of(const RunPlan& plan) {
  Value::Table options;
  for (const OptionUse& use : plan.options) options.push_back({use.name, use.value});
  std::sort(options.begin(), options.end(), [](const Field& a, const Field& b) { return a.key < b.key; });
  return fmt::format("{} {} {} {} {} {} {}", plan.total, plan.stop, plan.ranks.value_or(0), plan.gathers,
                     plan.timeout, plan.device, Value(options).show());
}

}  // namespace

RunResult Runs::start(const RunPlan& plan, const std::string& folder_name, std::optional<StopRule> rule) {
  const auto parent = plan.spec->parent();
  if (!plan.shared) {
    // A pause in a save could be taken for its end by the rule that stops the run.
    const crash::Injection lag{rule ? crash::Injection::Kind::kNone : crash::Injection::Kind::kLateRanks};
    return execute({plan, parent ? &runs_.at(*parent) : nullptr, folder_, folder_name, rule, lag}, setup_,
                   workspace_, traits_);
  }
  Isolation* isolation = workspace_.isolation();
  const bool has_overlays = !setup_.traced && isolation != nullptr && isolation->has_a_choice();
  const std::string key =
      key_of(plan) + (has_overlays ? " overlays" : "") + (folder_name.ends_with(".again") ? " again" : "");
  Workspace::Control control = workspace_.control(key, [&](const fs::path& folder) {
    Workspace::Control made;
    made.run = execute({plan, nullptr, folder, "control"}, setup_, workspace_, made.traits);
    return made;
  });
  if (!traits_.counts_from_zero.has_value()) traits_ = control.traits;
  fs::create_directories(folder_ / "runs");
  fs::create_directory_symlink(control.run.folder, folder_ / "runs" / folder_name);
  control.run.plan = &plan;
  return std::move(control.run);
}

const RunResult& Runs::extra(const RunPlan& like, std::int64_t stop, bool again) {
  const bool same = stop == like.stop && !like.ended_by_harness;
  const std::string name = same ? like.name : fmt::format("{}.to-{}", like.name, stop);
  const std::string folder_name = name + (again ? ".again" : same ? ".control" : "");
  if (!extras_.contains(folder_name)) {
    RunPlan& plan = plans_.emplace_back(like);
    plan.name = name;
    plan.stop = stop;
    plan.is_control = true;
    plan.ended_by_harness = false;
    plan.shared = like.shared || (!same && like.spec->is_plain());
    RunResult& run = extras_.emplace(folder_name, start(plan, folder_name)).first->second;
    if (run.is_probed() && run.updates() > 0) run.due_updates = run.updates();
  }
  const RunResult& run = extras_.at(folder_name);
  if (auto failure = check_finished(run, setup_.trainer)) throw Unproven(*failure);
  return run;
}

const RunResult& Runs::unbroken(RunId run, std::int64_t stop, bool again) {
  while (const auto parent = plans_[run].spec->resume) run = *parent;
  if (!again && runs_.contains(run) && plans_[run].stop == stop && !plans_[run].ended_by_harness)
    return runs_.at(run);
  return extra(plans_[run], stop, again);
}

Control Runs::unbroken(RunId run) {
  const std::int64_t stop = setup_.can_stop() ? plans_[run].stop : plans_[run].total;
  return {{&unbroken(run, stop)},
          [this, run, stop]() -> const RunResult& { return unbroken(run, stop, true); }};
}

Control Runs::control(RunId run) {
  return {chain(run),
          [this, run]() -> const RunResult& { return extra(plans_[run], plans_[run].stop, true); }};
}

Chain Runs::chain(RunId run) const {
  const auto parent = plans_[run].spec->resume;
  Chain runs = parent ? chain(*parent) : Chain{};
  runs.push_back(&runs_.at(run));
  return runs;
}

std::int64_t Runs::updates_before(RunId run) const {
  const auto parent = plans_[run].spec->resume;
  return parent ? updates_before(*parent) + runs_.at(*parent).updates() : 0;
}

std::int64_t Runs::step(RunId run, const StepRef& step) const {
  const std::int64_t named =
      step.resolve(plans_[run].total, setup_.trainer.steps_per_epoch, setup_.can_stop()).value();
  return named == planned_[run].start ? plans_[run].start : named;
}

StopRule Runs::stop_rule(RunId run) {
  const RunPlan& plan = plans_[run];
  const RunResult& whole = unbroken(run, plan.total);
  const CheckpointPattern pattern(trainer().checkpoint, trainer().metrics);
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
  for (RunId other = run + 1; other < planned_.size(); ++other) {
    RunPlan& next = plans_[other];
    if (next.spec->resume != run || next.spec->falls_back_to) continue;
    next.start = step;
    if (!runs_.contains(other))
      move_cut(other, next.spec->load_only ? step : std::max(next.stop, std::min(step + 1, next.total)));
  }
}

void Runs::place_cut(RunId run) {
  const RunResult& result = runs_.at(run);
  const RunPlan& plan = plans_[run];
  const std::int64_t step = result.is_probed() ? scaled_up(updates_before(run) + result.updates(), plan.total,
                                                           unbroken(run, plan.total).updates())
                                               : result.saved->step.value_or(result.step_at_save);
  move_cut(run, std::clamp(step, std::min(plan.start + 1, plan.total), plan.total));
}

// Only if the updates are not simply the steps is an unbroken run asked how many there should be.
void Runs::count_updates(RunId run) {
  RunResult& result = runs_.at(run);
  const RunPlan& plan = plans_[run];
  const std::int64_t before = updates_before(run);
  if (result.updates() == plan.steps() && before == plan.start) return;
  if (result.was_ended() || (plan.start == 0 && plan.stop == plan.total && result.updates() > 0)) {
    result.due_updates = result.updates();
    return;
  }
  const std::int64_t whole = unbroken(run, plan.total).updates();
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
  const RunPlan& plan = plans_[run];
  if (plan.spec->falls_back_to && plan.start <= plans_[*plan.spec->resume].start) {
    throw Unproven(
        skipped(fmt::format("An earlier cut has moved past step {}, to which run \"{}\" should fall back.",
                            plan.start, plan.name),
                "Save more often."));
  }
  const auto rule = plan.ended_by_harness ? std::optional(stop_rule(run)) : std::nullopt;
  RunResult& result = runs_.emplace(run, start(plan, plan.name, rule)).first->second;
  if (!result.exit.succeeded()) return result;
  if (plan.spec->falls_back_to) {
    trim_to_step(runs_.at(*plan.spec->resume), plan.start);
    plans_[*plan.spec->resume].stop = plan.start;
  }
  if (const auto parent = plan.spec->resume; parent && runs_.at(*parent).was_ended()) {
    const bool one_path = CheckpointPattern(trainer().checkpoint, trainer().metrics).is_fixed();
    if (const auto step = trim_to_actual_cut(runs_.at(*parent), result, one_path)) move_cut(*parent, *step);
  }
  if (result.was_ended()) place_cut(run);
  if (result.was_ended() && rule->runs_free && result.saved->step > plan.start &&
      result.saved->step < plan.stop) {
    trim_to_step(result, *result.saved->step);
    move_cut(run, *result.saved->step);
  }
  if (result.is_probed() && (result.was_ended() || !plan.ended_by_harness)) count_updates(run);
  return result;
}

}  // namespace ckptcheck
