#include "harness/sweep/examination.h"

#include <algorithm>

#include "harness/explain/findings.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using Kind = Recovery::Kind;

Unproven not_recorded(const RunResult& run, const std::string& reason, std::string remedy) {
  return Unproven({.status = Status::kInconclusive,
                   .code = "not_recorded",
                   .message = fmt::format("The save of run \"{}\" cannot be replayed: {}.", run.name, reason),
                   .why = "States that are built from an incomplete record prove nothing.",
                   .remedy = std::move(remedy)});
}

std::string checkpoint_of(const RunResult& run) {
  if (!run.checkpoint)
    throw Unproven(unobserved(fmt::format("Run \"{}\" made no save to examine.", run.name)));
  if (!is_inside(*run.checkpoint, run.out())) {
    throw not_recorded(run, fmt::format("its checkpoint is a link to {}", run.checkpoint->string()),
                       "Keep the checkpoint in {out}: states are built only there.");
  }
  return run.checkpoint->lexically_relative(run.out());
}

crash::Recording recording_of(const RunResult& run, const TrainerFile& trainer) {
  if (!made_planned_steps(run) && run.steady && !run.rewrote_log) throw Unproven(wrong_step_count(run));
  checkpoint_of(run);
  if (!run.spec().recorded) return snapshot_of(run.recording(), run.out(), trainer.metrics.value_or(""));
  crash::Recording recording = crash::read_recording(run.recording());
  if (recording.unseen) {
    throw not_recorded(
        run, *recording.unseen,
        recording.unseen->starts_with("tracing")
            ? "Run it outside any debugger or tracer, where a process may ptrace its own children."
        : recording.unseen->starts_with("objects")
            ? "Have its S3 client honour https_proxy and http_proxy. crash/damage needs no record."
            : "Have the save use ordinary writes. crash/damage needs no record.");
  }
  if (const auto mismatch = mismatch_of(crash::Replay(recording), run)) {
    throw not_recorded(run, *mismatch,
                       "Something outside the command's own process tree writes there, such as a container's "
                       "daemon or another machine. Run the trainer directly.");
  }
  return recording;
}

}  // namespace

std::optional<std::string> mismatch_of(const crash::Replay& replay, const RunResult& run) {
  const fs::path stored = run.folder / "replay-mismatch.txt";
  if (!fs::exists(stored)) write_file(stored, crash::replay_mismatch(replay, run.out()).value_or(""));
  std::string mismatch = read_file(stored);
  return mismatch.empty() ? std::nullopt : std::optional(std::move(mismatch));
}

crash::Recording snapshot_of(const fs::path& folder, const fs::path& root, const std::string& log) {
  return fs::exists(folder) ? crash::read_recording(folder) : crash::take_snapshot(folder, root, log);
}

Examination::Examination(Runs& runs, RunId saver, bool told, Verdict& verdict)
    : runs_(runs),
      saver_(runs.run(saver)),
      replay_(recording_of(saver_, runs.trainer())),
      recoveries_(runs, saver, told, verdict) {
  find_versions();
  require_faithful_rebuild();
  find_repeated_save();
  note_late_sync(verdict);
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
  if (!saver_.spec().recorded) older_.emplace(snapshot_of(older.recording(), older.out(), recording.log));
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

void Examination::require_faithful_rebuild() {
  const crash::Image& intact = versions_.back().image;
  const Recovery& recovery = recoveries_.from(replay_, intact, crash::digest_of(intact));
  if (recovery.kind == Kind::kExact || recovery.kind == Kind::kUnknown) return;
  Unproven unproven = not_recorded(
      saver_, "the resume from its rebuilt folder is not the one from a copy of the real folder",
      "See whether the resume depends on an owner, an extended attribute or a file outside {out}.");
  unproven.finding.message += " " + recovery.finding.message;
  unproven.finding.facts = recovery.finding.facts;
  throw Unproven(unproven.finding);
}

// A trainer that saves at an interval and at its end may save one step twice, and must not lose the first.
void Examination::find_repeated_save() {
  const crash::Version& newest = versions_.back();
  if (versions_.size() > 2 || newest.path == versions_.front().path) return;
  const crash::Recording& recording = replay_.recording();
  for (std::size_t after = 0; after < replay_.size(); ++after) {
    const crash::Operation& next = recording.operations[after];
    const std::string path = crash::shown_path(next.path, recording.root);
    const bool takes_away = next.action == crash::Action::kRemove || next.action == crash::Action::kRename ||
                            (next.action == crash::Action::kResize && next.size == 0);
    if (!takes_away || !crash::is_under(path, newest.path) || !newest.image.contains(path)) continue;
    crash::Image state = replay_.image({after});
    const Recovery& recovery = recoveries_.from(replay_, state, crash::digest_of(state));
    if (recovery.kind != Kind::kExact || recovery.least != recoveries_.intact().back().step) return;
    finished_ = after;
    versions_.insert(versions_.end() - 1, crash::Version{newest.path, after, std::move(state)});
    return;
  }
}

bool Examination::has_returned(const crash::Recipe& recipe) const {
  const bool is_under_way = std::ranges::any_of(recipe.losses, [&](const crash::Loss& loss) {
    return loss.kind == crash::Loss::Kind::kUndone &&
           replay_.recording().operations.at(loss.subject - 1).is_a_request();
  });
  if (is_under_way) return false;
  return recipe.after == replay_.size() || (recipe.after >= finished_ && recipe.losses.empty());
}

// The record does not show where the save ends, so a later export's sync would make it look durable.
void Examination::note_late_sync(Verdict& verdict) const {
  const crash::Recording& recording = replay_.recording();
  const fs::path checkpoint = recording.root / versions_.back().path;
  std::string other;
  std::optional<crash::NodeId> parent;
  for (const crash::Operation& each : recording.operations) {
    const std::string& made = each.action == crash::Action::kRename ? each.second : each.path;
    if (each.to.folder != crash::kElsewhere && made == checkpoint) {
      parent = each.to.folder;
      other.clear();
    } else if (parent && each.action == crash::Action::kCreate && !is_inside(made, checkpoint)) {
      other = crash::shown_path(made, recording.root);
    } else if (parent && each.action == crash::Action::kSync && each.node == parent) {
      if (!other.empty()) {
        verdict.notes.insert(
            fmt::format("The name {} is synced only after {} is written. If that is no part of every save, "
                        "sync it sooner.",
                        versions_.back().path, other));
      }
      parent.reset();
    }
  }
}

Words Examination::checkpoints() const {
  Words paths;
  for (const crash::Version& version : versions_) paths.push_back(version.path);
  return paths;
}

StateResult Examination::judge(const crash::Image& state, const Recovery& recovery, bool has_returned) const {
  using enum Outcome;
  StateResult result{kUndecided, recovery, crash::good_checkpoint(state, versions_)};
  Outcome& outcome = result.outcome;
  if (recovery.kind == Kind::kWrong) outcome = kSilentlyWrong;
  if (recovery.kind == Kind::kEarlier) outcome = result.good ? kLostFinishedWork : kNothingRecoverable;
  if (recovery.kind == Kind::kFailed || recovery.kind == Kind::kHung)
    outcome = result.good ? kGoodCheckpointUnused : kNothingRecoverable;
  if (recovery.kind != Kind::kExact) return result;

  // If the trainer logs rarely, resumes from both checkpoints look the same, unless it has no choice.
  const crash::Version& newest = versions_.back();
  const crash::Version& oldest = versions_.front();
  const std::int64_t new_step = recoveries_.intact().back().step;
  const bool may_be_new = recovery.most == new_step;
  const bool has_choice = !recoveries_.is_told() && crash::good_checkpoint(state, {oldest});
  if (recovery.least == new_step ||
      (may_be_new && !has_choice && has_copy(state, newest.path, newest.image, newest.path))) {
    outcome = kResumedFromNew;
  } else if (!has_returned) {
    outcome = kResumedFromOld;
  } else if (!may_be_new) {
    outcome = kLostFinishedWork;
  } else {
    result.recovery.finding =
        unobserved(fmt::format("The trainer does not show whether it goes on from step {} or from step {}.",
                               recovery.least, recovery.most));
    result.recovery.finding.remedy = "Have it log its loss at every step.";
  }
  return result;
}

// No save is at fault here, so it is enough to refuse, or to say that a fresh start is all that is left.
StateResult Examination::judge_damage(const crash::Image& state, const Recovery& recovery) const {
  StateResult result = judge(state, recovery, false);
  const bool says_so = recovery.complained || !state.contains(versions_.back().path);
  if (recovery.kind == Kind::kFailed || (recovery.kind == Kind::kEarlier && !result.good && says_so))
    result.outcome = Outcome::kNoticed;
  return result;
}

crash::Cause Examination::cause_in_order(const crash::Replay& replay, const crash::Image& state,
                                         std::size_t after, const Recovery& recovery) const {
  std::size_t next = 1;
  while (next + 1 < versions_.size() && versions_[next].after < after) ++next;
  for (const auto& [path, item] : state) {
    if (recovery.in_the_next_save && !versions_[next - 1].image.contains(path))
      return crash::left_behind(path);
  }
  return crash::cause_in_order(replay, state, versions_[next - 1], versions_[next]);
}

}  // namespace ckptcheck
