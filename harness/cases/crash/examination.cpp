#include "harness/cases/crash/examination.h"

#include "harness/cases/expect/explain.h"
#include "harness/cases/run_checks.h"

namespace ckptcheck {
namespace {

using Kind = Recovery::Kind;

Unproven not_recorded(const RunResult& run, const std::string& reason, std::string remedy) {
  return Unproven(
      {.status = Status::kInconclusive,
       .code = "not_recorded",
       .message = fmt::format("The save of run \"{}\" cannot be replayed: {}.", run.name(), reason),
       .why = "States that are built from an incomplete record prove nothing.",
       .remedy = std::move(remedy)});
}

std::string checkpoint_of(const RunResult& run) {
  if (!run.checkpoint)
    throw Unproven(unobserved(fmt::format("Run \"{}\" made no save to examine.", run.name())));
  if (!is_inside(*run.checkpoint, run.out())) {
    throw not_recorded(run, fmt::format("its checkpoint is a link to {}", run.checkpoint->string()),
                       "Keep the checkpoint in {out}: states are built only there.");
  }
  return run.checkpoint->lexically_relative(run.out());
}

crash::Recording recording_of(const RunResult& run, const TrainerFile& trainer) {
  if (!made_planned_steps(run) && run.steady) throw Unproven(wrong_step_count(run));
  checkpoint_of(run);
  if (!run.spec().recorded)
    return crash::take_snapshot(run.recording(), run.out(), trainer.metrics.value_or(""));
  crash::Recording recording = crash::read_recording(run.recording());
  if (recording.unseen) {
    throw not_recorded(
        run, *recording.unseen,
        recording.unseen->starts_with("tracing")
            ? "Run it outside any debugger or tracer, where a process may ptrace its own children."
            : "Have the save use ordinary writes. crash/damage needs no record.");
  }
  if (const auto mismatch = crash::replay_mismatch(crash::Replay(recording), run.out())) {
    throw not_recorded(run, *mismatch,
                       "Something outside the command's own process tree writes there, such as a container's "
                       "daemon or another machine. Run the trainer directly.");
  }
  return recording;
}

}  // namespace

Examination::Examination(Evidence& evidence, RunId saver, bool told, Verdict& verdict)
    : evidence_(evidence),
      saver_(evidence.run(saver)),
      replay_(recording_of(saver_, evidence.trainer())),
      recoveries_(evidence, saver, told, verdict) {
  find_versions();
  if (replay_.recording().staged.empty()) return;
  verdict.notes.insert(
      fmt::format("The save moves files in from {}. Where that is another file system than the output's, a "
                  "move becomes a copy "
                  "in place, so choose --work and TMPDIR as they are in production.",
                  replay_.recording().staged.front().parent_path().string()));
}

void Examination::find_versions() {
  const crash::Recording& recording = replay_.recording();
  const std::vector<Recoveries::Intact>& intact = recoveries_.intact();
  const RunResult& older = *intact.front().saver;
  if (!saver_.spec().recorded)
    older_.emplace(crash::take_snapshot(older.recording(), older.out(), recording.log));
  versions_.push_back({checkpoint_of(older), 0, (older_ ? *older_ : replay_).image({0})});
  // A save between the two is complete after the last operation that adds to it.
  for (std::size_t i = 1; i + 1 < intact.size(); ++i) {
    crash::Version version{checkpoint_of(*intact[i].saver)};
    for (std::size_t position = 1; position <= replay_.size(); ++position) {
      const crash::Operation& each = recording.operations[position - 1];
      const bool moves = each.action == crash::Action::kRename;
      if (each.action != crash::Action::kRemove &&
          is_inside(moves ? each.second : each.path, recording.root / version.path))
        version.after = position;
    }
    if (version.after == 0 || version.path == versions_.back().path) continue;
    version.image = replay_.image({version.after});
    versions_.push_back(std::move(version));
  }
  versions_.push_back({checkpoint_of(saver_), replay_.size(), replay_.image({replay_.size()})});
}

Words Examination::checkpoints() const {
  Words paths;
  for (const crash::Version& version : versions_) paths.push_back(version.path);
  return paths;
}

Judgement Examination::judge(const crash::Image& state, const Recovery& recovery, bool has_returned) const {
  using enum Outcome;
  Judgement judgement{kUndecided, recovery, crash::good_checkpoint(state, versions_)};
  Outcome& outcome = judgement.outcome;
  if (recovery.kind == Kind::kWrong) outcome = kSilentlyWrong;
  if (recovery.kind == Kind::kEarlier) outcome = judgement.good ? kLostFinishedWork : kNothingRecoverable;
  if (recovery.kind == Kind::kFailed || recovery.kind == Kind::kHung)
    outcome = judgement.good ? kGoodCheckpointUnused : kNothingRecoverable;
  if (recovery.kind != Kind::kExact) return judgement;

  // If the trainer logs rarely, resumes from both checkpoints look the same.
  const crash::Version& newest = versions_.back();
  const std::int64_t new_step = recoveries_.intact().back().step;
  const bool may_be_new = recovery.most == new_step;
  if (recovery.least == new_step || (may_be_new && has_copy(state, newest.path, newest.image, newest.path))) {
    outcome = kResumedFromNew;
  } else if (!has_returned) {
    outcome = kResumedFromOld;
  } else if (!may_be_new) {
    outcome = kLostFinishedWork;
  } else {
    judgement.recovery.finding =
        unobserved(fmt::format("The trainer does not show whether it goes on from step {} or from step {}.",
                               recovery.least, recovery.most));
  }
  return judgement;
}

// No save is at fault here, so it is enough to refuse, or to say that a fresh start is all that is left.
Judgement Examination::judge_damage(const crash::Image& state, const Recovery& recovery) const {
  Judgement judgement = judge(state, recovery, false);
  const bool says_so = recovery.complained || !state.contains(versions_.back().path);
  if (recovery.kind == Kind::kFailed || (recovery.kind == Kind::kEarlier && !judgement.good && says_so))
    judgement.outcome = Outcome::kNoticed;
  return judgement;
}

crash::Cause Examination::cause_in_order(const crash::Replay& replay, const crash::Image& state,
                                         std::size_t after) const {
  std::size_t next = 1;
  while (next + 1 < versions_.size() && versions_[next].after < after) ++next;
  return crash::cause_in_order(replay, state, versions_[next - 1], versions_[next]);
}

}  // namespace ckptcheck
