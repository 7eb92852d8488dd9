#pragma once

#include "harness/discover/discovered.h"
#include "harness/discover/saves.h"
#include "harness/run/workspace.h"

namespace ckptcheck {

// One run of the user's command, and what it was seen to do.
struct Observed {
  RunResult run;
  Sightings sightings;
  std::vector<Series> series;  // the likeliest to serve a resume is first
  double seconds_training = 0;
  bool ended_by_itself = false;

  // Where the bytes of a file that it wrote are.
  fs::path place_of(const fs::path& path) const;
  double seconds() const { return 1e-6 * double(run.ended - run.began); }
};

// How far a run has come.
struct SoFar {
  const Sightings& sightings;
  std::set<std::int64_t> saves;  // the steps of the series that has most
  double seconds = 0;
  double seconds_training = 0;
};
using HasSeenEnough = std::function<bool(const SoFar&)>;

// Makes the runs of a discovery, each isolated, and removes their files when it is destroyed. Each run first
// puts the trainer that `discovered` describes into the setup.
class Trials {
 public:
  // The arguments must outlive this. `on_progress` gets a line for a terminal.
  Trials(Setup& setup, Workspace& workspace, std::function<void(const std::string&)> on_progress);
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  ~Trials();

  // They throw Unproven after an interrupt, and if the run cannot be isolated.
  Observed fresh(const Discovered& discovered, const std::string& purpose,
                 const HasSeenEnough& has_seen_enough, bool other_seed = false);
  Observed resumed(const Discovered& discovered, const Observed& parent,
                   const HasSeenEnough& has_seen_enough);
  // With twice the total, and ended once it is past the old one.
  Observed longer(const Discovered& discovered);
  // It gets the signal that `discovered` names before its second step.
  Observed signalled(const Discovered& discovered);

  // From now on, their saves do not count as those that a run is watched for.
  void disregard(std::vector<Series> series) { disregarded_ = std::move(series); }

  double seconds_left() const;
  // Returns whether runs were forked until now.
  bool stop_forking();

 private:
  Observed carry_out(const Discovered& discovered, RunRequest request, const std::string& purpose,
                     const HasSeenEnough& has_seen_enough);

  Setup& setup_;
  Workspace& workspace_;
  std::function<void(const std::string&)> on_progress_;
  fs::path folder_;
  RunSpec fresh_{.name = "first"};
  RunSpec resumed_{.name = "second", .resume = 0};
  RunSpec signalled_{.name = "first", .signal = SignalSpec{"step"}};
  std::vector<Series> disregarded_;
  int runs_ = 0;
};

// The ERROR that ends a discovery. It shows the command and the log of `run`, if there is one.
[[noreturn]] void give_up(std::string code, std::string message, std::string remedy,
                          const RunResult* run = nullptr);

}  // namespace ckptcheck
