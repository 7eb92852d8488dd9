#pragma once

#include <future>

#include "harness/launch/fork_servers.h"
#include "harness/launch/isolation.h"
#include "harness/launch/temp_folders.h"
#include "harness/run/experiment_log.h"
#include "harness/run/run_result.h"

namespace ckptcheck {

class DiskBudget;
class Janitor;
namespace s3 {
class Scratch;
}

// What the cases of one invocation share: a folder, the probe, control runs, and the machine. Thread-safe.
class Workspace {
 public:
  struct Control {
    RunResult run;
    TrainerTraits traits;
  };

  // Makes a new folder inside `parent`. No other thread may be at work.
  Workspace(const fs::path& parent, const Setup& setup);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  // Removes all but the cases' folders, and the controls too if no case kept its folder.
  ~Workspace();

  // What the runs shared, such as caches and a copy of the environment. No run may follow.
  void remove_shared_files() const;

  const fs::path& folder() const { return folder_; }
  TempFolders& temp_folders() { return *temp_folders_; }
  // Null if the trainer file turns it off.
  Isolation* isolation() { return isolation_ ? &*isolation_ : nullptr; }
  // The same, but with no `writable` path, since an experiment makes the trainer do what it never would.
  Isolation* isolation_for_experiments() { return strict_isolation_ ? &*strict_isolation_ : isolation(); }
  // What a run needs so that its own TMPDIR costs it no cache.
  const Environment& cache_variables() const { return cache_variables_; }

  // Null unless the trainer saves to S3.
  s3::Scratch* scratch() { return scratch_.get(); }

  DiskBudget& disk() { return *disk_; }
  ExperimentMemory& experiments() { return experiments_; }

  // Executes each key once, in a folder of its own, and has later callers wait for that.
  Control control(const std::string& key, const std::function<Control(const fs::path& folder)>& execute);

  // Injects the probe into a run. The run is forked if `may_fork`.
  void observe(const RunResult& run, std::size_t hash_seed, bool may_fork, Environment& environment);

  // A run holds this while it goes on, and `learn`s from what it leaves. The first run is alone, since it may
  // download or compile something. Later ones are too if they would compete for a port or a GPU.
  std::unique_lock<std::mutex> take_turn();
  void learn(const RunResult& run);
  Words warm_up_sites();  // that the traces of fresh runs have shown
  // While runs go one at a time, so do the cases' experiments, so that each can use what the last has learnt.
  std::unique_lock<std::mutex> take_turn_to_experiment();

  // The causes of failures that were the same under tracing.
  bool is_not_of_overlays(const std::string& cause);
  void note_not_of_overlays(const std::string& cause);

  void stop_forking(std::string reason);

  // How the cases were run, where that was not as asked.
  Words notes();

 private:
  const Setup& setup_;
  std::unique_ptr<s3::Scratch> scratch_;
  std::unique_ptr<Janitor> scratch_janitor_;
  fs::path folder_;
  std::unique_ptr<DiskBudget> disk_;
  std::optional<TempFolders> temp_folders_;
  Environment cache_variables_;
  std::optional<Isolation> isolation_, strict_isolation_;
  std::once_flag installed_;
  std::optional<ForkServers> servers_;
  ExperimentMemory experiments_;
  std::mutex turn_, turn_to_experiment_;
  std::atomic<bool> alone_;
  std::mutex mutex_;
  std::optional<std::string> why_alone_;
  std::set<std::string> not_of_overlays_, warm_up_sites_;
  std::map<std::string, std::shared_future<Control>> controls_;
};

}  // namespace ckptcheck
