#pragma once

#include <chrono>
#include <optional>

#include "harness/launch/process.h"

namespace ckptcheck {

// What one command has Slurm run for it, perhaps on other machines. Its batch jobs are known by the file to
// which they write, whose name holds the run's mark, and its steps by their srun. Throws if Slurm does not
// answer.
class SlurmJobs {
 public:
  // Has sbatch send the output of each job to the launch's log, and gives the launch an epilogue that kills
  // them.
  SlurmJobs(Launch& launch, std::string mark);
  SlurmJobs(const SlurmJobs&) = delete;
  SlurmJobs& operator=(const SlurmJobs&) = delete;
  ~SlurmJobs();

  // How the run ended, once its batch jobs have, given how its command did. A job that asks to be requeued
  // after its signal has ended well.
  std::optional<Exit> ending(const std::optional<Exit>& command);

  // Has Slurm deliver the signal, as it does at a time limit or for --signal.
  void signal_batch_jobs(int signal);
  void signal_steps_of(const std::vector<pid_t>& sruns, int signal);

  // From now on, the running jobs may requeue themselves or submit a successor.
  void expect_their_end();

  bool submits() const { return use_.submits; }

 private:
  struct Job {
    std::string id;
    std::string state;
    bool was_requeued = false;
    int status = 0;  // as from wait()
  };

  std::string ask(const Words& command, bool may_fail = false) const;
  std::vector<Job> jobs() const;
  std::string recipient_flag(const std::string& job, int signal) const;

  Launch query_;
  SlurmUse use_;
  std::string mark_;
  fs::path output_;
  std::optional<Words> signalled_;
  int signals_ = 0;  // a job may have ended before any but the first
  std::chrono::steady_clock::time_point asked_;
};

}  // namespace ckptcheck
