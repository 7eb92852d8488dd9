#pragma once

#include <deque>

#include "harness/judge/trial.h"
#include "harness/run/run_source.h"

namespace ckptcheck {

// The runs of one case, and the further ones that judging them turns out to need.
class Runs {
 public:
  // `folder` must exist, and be canonical. The other arguments must outlive this.
  Runs(const Plan& plan, const Setup& setup, RunSource& source, fs::path folder)
      : setup_(setup), source_(source), folder_(std::move(folder)), planned_(plan.runs), plans_(plan.runs) {}

  // Its parent must have been executed, and have a checkpoint.
  const RunResult& execute_run(RunId run, std::string_view repeat = "");
  // A run that the case does not name, and that nothing here keeps.
  RunResult execute_aside(RunRequest request);
  // The same, but one whose plan says so is shared with other cases.
  RunResult execute_experiment(RunRequest request, std::string_view repeat) {
    return start(std::move(request), repeat);
  }
  Workspace* workspace() const { return source_.workspace(); }
  void release(const std::string& folder_name) { source_.release(folder_ / "runs" / folder_name); }

  int count_investigation() { return ++investigations_; }

  const TrainerFile& trainer() const { return setup_.trainer; }
  const Setup& setup() const { return setup_; }
  const TrainerTraits& traits() const { return traits_; }
  const fs::path& folder() const { return folder_; }
  const RunResult& run(RunId run) const { return runs_.at(run); }

  // The runs that `run` resumes, and then itself.
  Chain chain(RunId run) const;
  // The first run of that chain, but going on to the step at which `run` stops.
  const RunResult& unbroken(RunId run);

  // What the judge has asked for. Throws Unproven if a run fails that it cannot do without.
  const RunResult* grant(Request request, const Chain& chain, const RunResult& control);
  // The latest answers to the requests about clocks, which may serve for another run too.
  std::map<Request, const Record*> granted_before(const RunResult& control) const;

  // A cut that the case names moves to the save after which the harness ended the run.
  std::int64_t step(RunId run, const StepRef& step) const;

 private:
  RunResult start(RunRequest request, std::string_view repeat = "");
  const RunResult& extra(RunRequest request, std::string_view repeat = "");
  bool resumes_a_stored_run(RunId run) const;
  RunPlan as_fresh(RunPlan plan);  // the same options, from step 0
  const RunResult& unbroken(RunId run, std::int64_t stop);
  const RunResult* resume_from_end(const Chain& chain, const RunResult& control);
  std::int64_t updates_before(RunId run) const;
  StopRule stop_rule(RunId run);
  SignalRule signal_rule(RunId run, const RunResult& whole) const;
  void place_signalled_cut(RunId run);
  bool took_last_save(const RunResult& saver, const RunResult& next) const;
  static bool makes_its_step_again(const RunResult& saver, const RunResult& next);
  void note_uncertain_steps(RunId run, const RunResult& saver);
  void place_cut_at_loss(RunId run, const RunResult& next);
  void place_cut_before(RunId void_run, const RunResult& next);
  void require_saved_end(const RunResult& saver, const RunResult& resumed) const;
  void move_cut(RunId run, std::int64_t step);
  void keep_part(RunId run, Record part);
  void place_cut(RunId run);
  void recount(RunId run);
  void count_updates(RunId run);

  const Setup& setup_;
  RunSource& source_;
  fs::path folder_;
  const std::vector<RunPlan>& planned_;
  std::vector<RunPlan> plans_;  // with their cuts as they turned out
  TrainerTraits traits_;
  int investigations_ = 0;
  std::map<RunId, RunResult> runs_;  // up to those cuts
  std::map<std::string, RunResult> extras_;
  std::deque<RunSpec> specs_;
  std::map<std::string, std::map<Request, const RunResult*>> clock_controls_;
};

}  // namespace ckptcheck
