#pragma once

#include "harness/run/file_stops.h"

namespace ckptcheck {

// Sends one run its signal at the planned moment, and ends the run once its grace is over. The arguments must
// outlive this.
class SignalWatch {
 public:
  SignalWatch(RunResult& run, const TrainerFile& trainer, const TrainerTraits& traits, const LogWatch& logs,
              const Locate& locate);

  bool operator()(const ProcessTree& tree);

  // Once the run is over, while its files are still in place. If the signal was sent, it completes the run's
  // `signal`, and the run counts as ended by the harness.
  void finish();

 private:
  fs::path gate(int number) const;
  void at_the_probes_gate(const ProcessTree& tree);
  bool is_the_moment(const Words& files);
  void send(const ProcessTree& tree);
  bool has_saved() const;

  RunResult& run_;
  const TrainerFile& trainer_;
  const SignalSpec& spec_;
  SignalRule rule_;
  CheckpointPattern pattern_;
  std::optional<FileStops> stops_;  // without the probe
  int sent_ = 0;
  std::chrono::steady_clock::time_point first_sent_;
  std::vector<Saved> checkpoints_;  // as they were then
  std::vector<fs::path> files_;
};

}  // namespace ckptcheck
