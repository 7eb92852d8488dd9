#pragma once

#include "reference_impl/train/seams.h"

namespace ckptcheck::reference {

// The run as a checkpoint, with the keys that its tasks report. Its tensors read the live buffers.
Checkpoint snapshot(const Training& training);

// A snapshot of the bare models, so that no wrapper shows in a key.
Checkpoint outgoing(Training& training, const Seams& seams);

// Makes a run's saves, one at a time. The arguments must outlive it.
class Saver {
 public:
  // With `in_background`, a save returns once the state is copied, and the next one waits for it.
  Saver(Training& training, CheckpointStore store, bool in_background, const Seams& seams)
      : training_(training), store_(std::move(store)), in_background_(in_background), seams_(seams) {}

  // A failure of these is reported on standard error, and training can go on.
  void save_periodic();
  void save_best();

  // Waits until it is written, and throws if it fails. Returns whether all earlier saves worked.
  bool save_last();

 private:
  Write numbered() const;
  void begin(const fs::path& folder, const Write& write);
  void finish();
  void finish_or_report();

  Training& training_;
  CheckpointStore store_;
  bool in_background_;
  const Seams& seams_;
  bool all_worked_ = true;

  // The save that is under way.
  std::int64_t step_ = 0;
  fs::path folder_;
  std::future<void> writing_;
};

}  // namespace ckptcheck::reference
