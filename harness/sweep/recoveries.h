#pragma once

#include "harness/crash/replay.h"
#include "harness/run/hearing.h"

namespace ckptcheck {

// What the trainer's resume made of one state.
struct Recovery {
  enum class Kind { kExact, kEarlier, kWrong, kFailed, kHung, kUnknown };

  Kind kind = Kind::kUnknown;
  std::int64_t least = 0, most = 0;  // the steps of the checkpoints whose resumes it equals
  Finding finding;                   // what it did instead, with its command and its log
  bool complained = false;
  bool in_the_next_save = false;  // the resume itself was exact
  bool forked = false;
};

// Resumes from states of the folder, and holds each resume against those from intact checkpoints. So a
// trainer whose every resume loses some state is not blamed for that here.
class Recoveries {
 public:
  // The folder as a run left it.
  struct Intact {
    std::int64_t step;
    const RunResult* saver;
    const RunResult* resumed = nullptr;
  };

  // If `saver` resumes no run, a fresh start stands for the old checkpoint. Throws Unproven if even an intact
  // checkpoint is not resumed.
  Recoveries(Runs& runs, RunId saver, bool told, Verdict& verdict);

  // From the old checkpoint to the new one.
  const std::vector<Intact>& intact() const { return intact_; }

  bool is_of_first_save() const { return chain_.size() == 1; }

  // Whether the resume is given the path or the step of its checkpoint.
  bool is_told() const { return is_told_; }

  // Enough for any run like those so far, so that one which hangs costs little.
  double timeout() const { return plan_.timeout; }

  // Executes each digest once.
  const Recovery& from(const crash::Replay& replay, const crash::Image& state, crash::Digest digest);
  Recovery in_a_fresh_process(const crash::Replay& replay, const crash::Image& state);

 private:
  const RunResult& keep(const RunPlan& plan, const RunResult* parent);
  const RunResult& resume_intact(const Intact& intact, std::int64_t stop);
  void require_resumes() const;
  const RunResult& from_scratch();
  std::optional<Finding> compare_endings(const RunResult& run, const RunResult& intact, Verdict* verdict);

  Recovery recover(const crash::Replay& replay, const crash::Image& state, bool may_fork);
  Recovery attempt(const crash::Replay& replay, const crash::Image& state, const RunPlan& plan,
                   const std::function<void(const RunResult&, Recovery&)>& judge_success);
  void judge(const RunResult& run, Recovery& recovery);
  void judge_earlier(const RunResult& run, Recovery& recovery);
  void judge_repeat(const RunResult& run, const Intact& origin, Recovery& recovery);

  Runs& runs_;
  Verdict& verdict_;
  Chain chain_;
  RunSpec spec_, fresh_spec_;
  RunPlan plan_;
  bool is_told_ = false;
  std::optional<bool> went_on_;  // whether the saver did, if its log does not show that
  bool skips_the_save_ = false;  // a resume from the old checkpoint does not make the new one on its way
  std::vector<Intact> intact_;
  int attempts_ = 0;
  std::map<std::string, RunResult> kept_;
  std::map<crash::Digest, Recovery> known_;
  std::set<crash::Digest> harmless_shapes_;  // to the repeated save
};

}  // namespace ckptcheck
