#include "harness/sweep/recoveries.h"

#include <algorithm>
#include <chrono>

#include "harness/compare/component.h"
#include "harness/explain/explain.h"
#include "harness/explain/findings.h"
#include "harness/judge/steps.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

using Kind = Recovery::Kind;

// A lost scheduler moves the loss only at the third.
constexpr std::int64_t kStepsAfterwards = 3;

constexpr double kShortestTimeout = 60;
constexpr double kPatience = 20;

Finding not_resumed(const RunResult& run, std::string_view how) {
  return {.code = std::string(name_of(Outcome::kLostFinishedWork)),
          .message = fmt::format("Even without a crash, the resume does not go on from step {}: {}.",
                                 run.start, how),
          .why = "Every restart repeats work that was saved.",
          .remedy =
              "Take the highest complete step, comparing steps as numbers. If a file names the latest "
              "checkpoint, update it at every save.",
          .facts = facts_of(run),
          .step = run.start,
          .component = Component::kStep};
}

// The same for states that differ only in how a file was harmed.
crash::Digest shape_of(const crash::Image& state) {
  crash::Digest shape = 0;
  for (const auto& [path, item] : state) shape = crash::digest_of(shape, path, item.loss ? 1 : item.digest);
  return shape;
}

}  // namespace

Recoveries::Recoveries(Runs& runs, RunId saver, bool told, Verdict& verdict)
    : runs_(runs),
      verdict_(verdict),
      chain_(runs.chain(saver)),
      spec_(chain_.back()->spec()),
      fresh_spec_(chain_.front()->spec()) {
  const TrainerFile& trainer = runs.trainer();
  const RunResult& newer = *chain_.back();
  const RunResult& older = is_of_first_save() ? newer : **(chain_.end() - 2);
  const bool stops = runs.setup().can_stop() && trainer.passes(trainer.resume, "stop");
  spec_.recorded = fresh_spec_.recorded = false;
  plan_ = newer.plan();
  plan_.spec = &spec_;
  plan_.start = newer.start;
  plan_.stop = newer.stop;
  plan_.ended_by_harness = false;
  plan_.is_control = true;

  intact_.push_back({plan_.start, &older});
  for (std::int64_t step = plan_.start + 1; step < plan_.stop && !newer.was_ended; ++step) {
    RunPlan shorter = plan_;
    if (is_of_first_save()) shorter.spec = &fresh_spec_;
    shorter.name = fmt::format("{}.to-{}", newer.name, step);
    shorter.stop = step;
    intact_.push_back({step, &keep(shorter, is_of_first_save() ? nullptr : &older)});
  }
  intact_.push_back({plan_.stop, &newer});
  if (is_of_first_save()) spec_.resume = saver;

  plan_.stop = stops ? std::min(plan_.total, plan_.stop + kStepsAfterwards) : plan_.total;
  ++plan_.generation;
  std::erase_if(plan_.options, [](const OptionUse& use) { return use.name == "auto_resume"; });
  const auto finds = trainer.options.find("auto_resume");
  const bool searches = !told && finds != trainer.options.end() && !uses_placeholder(finds->second, "value");
  if (searches) plan_.options.push_back({"auto_resume", true, spec_.place});
  is_told_ = !searches && trainer.names_checkpoint();

  double seconds = 0;
  for (Intact& each : intact_) {
    each.resumed = each.step == 0 && is_of_first_save() ? &from_scratch() : &resume_intact(each, plan_.stop);
    seconds += 1e-6 * double(each.resumed->ended - each.resumed->began);
  }
  plan_.timeout = std::min(plan_.timeout, std::max(kShortestTimeout, kPatience * seconds));

  // Where every save has the same name, the next one meets whatever a crash has left.
  skips_the_save_ = stops && plan_.stop > intact_.back().step &&
                    newer.saved->relative != older.saved->relative &&
                    !fs::exists(intact_.front().resumed->out() / newer.saved->relative);
  if (is_of_first_save()) return;
  if (!newer.trace && newer.rewrote_log) went_on_ = went_on_from_its_cut(runs, saver);
  require_resumes();
}

const RunResult& Recoveries::keep(const RunPlan& plan, const RunResult* parent) {
  if (!kept_.contains(plan.name))
    kept_.emplace(plan.name,
                  runs_.execute_aside(
                      {.plan = plan, .parent = parent, .folder_name = plan.name, .takes_newest = true}));
  if (auto failure = check_finished(kept_.at(plan.name), runs_.trainer())) throw Unproven(*failure);
  return kept_.at(plan.name);
}

const RunResult& Recoveries::resume_intact(const Intact& intact, std::int64_t stop) {
  RunPlan plan = plan_;
  plan.name = (stop == plan_.stop ? "after." : "repeat.") + intact.saver->name;
  plan.start = intact.step;
  plan.stop = stop;
  return keep(plan, intact.saver);
}

// Step numbers are not trusted: each later checkpoint must leave less to do.
void Recoveries::require_resumes() const {
  const RunResult& saver = *chain_.back();
  const RunResult& from_old = *intact_.front().resumed;
  const RunResult& from_new = *intact_.back().resumed;
  const char* unit = saver.trace ? "update" : "logged step";
  const auto makes = [&](const RunResult& run, std::string_view comparison) {
    return fmt::format("it makes {}, {}", counted(progress_of(run), unit), comparison);
  };
  std::int64_t whole = progress_of(from_new);
  for (const RunResult* run : chain_) whole += progress_of(*run);
  for (const Intact& each : intact_) {
    const RunResult& run = *each.resumed;
    if (run.trace || run.metrics.empty() || run.metrics.front().step >= each.step - 1) continue;
    if (!run.rewrote_log || !went_on_.value_or(false))
      throw Unproven(not_resumed(run, "it logs " + span_of(steps_of(run.metrics))));
    Finding finding = unobserved(
        "The trainer writes its whole log again, which does not show the step that a resume goes on from.");
    finding.remedy = "Append to the log, or print each loss and set metrics_pattern in the trainer file.";
    throw Unproven(finding);
  }
  if (!saver.trace && !saver.logs_every_step) return;
  if (progress_of(saver) > 0 && progress_of(from_new) >= progress_of(from_old)) {
    throw Unproven(not_resumed(
        from_new, makes(from_new, fmt::format("no fewer than from step {}", intact_.front().step))));
  }
  if (progress_of(*chain_.front()) > 0 && progress_of(from_old) >= whole)
    throw Unproven(not_resumed(from_old, makes(from_old, "as many as a fresh run")));
}

const RunResult& Recoveries::from_scratch() {
  RunPlan plan = chain_.front()->plan();
  plan.spec = &fresh_spec_;
  plan.name = "after.nothing";
  plan.stop = plan_.stop;
  plan.ended_by_harness = false;
  plan.is_control = true;
  const auto parent = plan.spec->parent();
  const RunResult* source = parent ? &runs_.run(*parent) : nullptr;
  return keep(plan, source);
}

// Why a resume from a crashed folder does not end as the one from an intact folder does.
std::optional<Finding> Recoveries::compare_endings(const RunResult& run, const RunResult& intact,
                                                   Verdict* verdict) {
  try {
    // It went on from where the intact resume did, whichever checkpoint it was given.
    RunResult placed = run;
    placed.start = intact.start;
    const Heard heard = hear(runs_, Question::kRecovers, {&placed}, {&intact}, policy_of(runs_.trainer()));
    if (heard.judgement.status() != Status::kPass) return explain(heard.judgement, heard.trial).front();
    if (verdict != nullptr) add_rulings(heard.judgement, *verdict);
    return std::nullopt;
  } catch (const Unproven& unproven) {
    if (unproven.finding.code == "interrupted") throw;
    return unproven.finding;
  }
}

// A run that keeps some state and starts its count again is wrong, although it makes as many steps as a fresh
// one.
void Recoveries::judge_earlier(const RunResult& run, Recovery& recovery) {
  const RunResult& fresh = from_scratch();
  const bool restarts = progress_of(run) >= progress_of(fresh);
  recovery.kind = Kind::kEarlier;
  recovery.finding.message =
      restarts ? "It starts again from step 0." : "It goes back to an older checkpoint.";
  const auto difference =
      progress_of(run) == progress_of(fresh) ? compare_endings(run, fresh, nullptr) : std::nullopt;
  if (!difference || difference->status != Status::kFail) return;
  recovery.kind = Kind::kWrong;
  recovery.finding = *difference;
}

void Recoveries::judge(const RunResult& run, Recovery& recovery) {
  if (run.blind) {
    recovery.finding = unobserved(fmt::format("The probe's trace was not used: {}.", *run.blind));
    return;
  }
  if (progress_of(run) > progress_of(*intact_.front().resumed)) return judge_earlier(run, recovery);
  recovery.kind = Kind::kWrong;
  recovery.finding = {.message = fmt::format("It makes {}, which no intact checkpoint leaves to be made.",
                                             counted(progress_of(run), run.trace ? "update" : "logged step")),
                      .component = Component::kStep};
  std::vector<std::int64_t> steps;
  for (const Intact& each : intact_) {
    if (progress_of(*each.resumed) != progress_of(run)) continue;
    const std::optional<Finding> difference = compare_endings(run, *each.resumed, &verdict_);
    if (!difference) steps.push_back(each.step);
    if (!difference || recovery.kind == Kind::kUnknown) continue;
    recovery.finding = *difference;
    if (difference->status != Status::kFail) recovery.kind = Kind::kUnknown;
  }
  if (steps.empty()) return;
  // A script that retrains from step 0 ends well too.
  if (!run.trace && chain_.front()->metrics.empty() && !is_of_first_save()) {
    recovery.kind = Kind::kUnknown;
    recovery.finding = unobserved(
        "The trainer writes no trace and logs no loss before its first save, so a resume cannot be told from "
        "a "
        "fresh start.");
    return;
  }
  recovery = {Kind::kExact,
              steps.front(),
              steps.back(),
              {.message = fmt::format("It goes on from step {}.", steps.back())}};
}

void Recoveries::judge_repeat(const RunResult& run, const Intact& origin, Recovery& recovery) {
  const std::optional<Finding> difference = compare_endings(run, resume_intact(origin, run.stop), &verdict_);
  recovery.kind = !difference                           ? Kind::kExact
                  : difference->status == Status::kFail ? Kind::kWrong
                                                        : Kind::kUnknown;
  recovery.finding = difference.value_or(recovery.finding);
}

// A restarted job comes to the interrupted save again, and only there meets what that left.
Recovery Recoveries::recover(const crash::Replay& replay, const crash::Image& state, bool may_fork) {
  RunPlan plan = plan_;
  plan.name = "recovery";
  plan.is_control = !may_fork;
  Recovery recovery =
      attempt(replay, state, plan, [&](const RunResult& run, Recovery& each) { judge(run, each); });
  if (!skips_the_save_ || recovery.kind != Kind::kExact || recovery.most == intact_.back().step)
    return recovery;
  if (harmless_shapes_.contains(shape_of(state))) return recovery;
  const Intact& origin = intact_.at(recovery.most - intact_.front().step);
  plan.stop = intact_.back().step;
  Recovery repeat = attempt(replay, state, plan,
                            [&](const RunResult& run, Recovery& each) { judge_repeat(run, origin, each); });
  if (repeat.kind == Kind::kExact) {
    harmless_shapes_.insert(shape_of(state));
    return recovery;
  }
  repeat.finding.message.insert(0, fmt::format("It is to save step {} again. ", plan.stop));
  repeat.in_the_next_save = true;
  return repeat;
}

Recovery Recoveries::attempt(const crash::Replay& replay, const crash::Image& state, const RunPlan& plan,
                             const std::function<void(const RunResult&, Recovery&)>& judge_success) {
  const std::string folder_name = fmt::format("{}-{}", plan.name, ++attempts_);
  Recovery recovery;
  std::optional<RunResult> run;
  try {
    run = runs_.execute_aside({.plan = plan,
                               .parent = intact_.front().saver,
                               .folder_name = folder_name,
                               .takes_newest = true,
                               .lay_out = [&](const fs::path& out) { replay.build(state, out); }});
  } catch (const PlacedError& error) {
    recovery.finding = unobserved(fmt::format("What the resume logged cannot be read: {}.", error.what()));
  }
  if (run) {
    const Exit::Kind end = run->exit.kind;
    if (end == Exit::Kind::kInterrupted || end == Exit::Kind::kNotStarted)
      throw Unproven(check_finished(*run, runs_.trainer()).value());
    if (run->exit.succeeded()) {
      judge_success(*run, recovery);
    } else {
      recovery.kind = end == Exit::Kind::kTimedOut ? Kind::kHung : Kind::kFailed;
      recovery.finding.message = fmt::format("It {}.", run->exit.text());
    }
    recovery.finding.facts = facts_of(*run);
    recovery.complained = complaints_in(*run) > complaints_in(*intact_.back().resumed);
    recovery.forked = run->forked;
  }
  runs_.release(folder_name);
  return recovery;
}

const Recovery& Recoveries::from(const crash::Replay& replay, const crash::Image& state,
                                 crash::Digest digest) {
  if (!known_.contains(digest)) known_.emplace(digest, recover(replay, state, true));
  return known_.at(digest);
}

Recovery Recoveries::in_a_fresh_process(const crash::Replay& replay, const crash::Image& state) {
  return recover(replay, state, false);
}

}  // namespace ckptcheck
