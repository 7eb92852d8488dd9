#pragma once

#include <optional>

#include "reference_impl/train/load.h"

namespace ckptcheck::reference {

// One run of the trainer, as its command line describes it.
struct Job {
  ModelConfig config;
  Settings settings;
  Data data;
  Seeds seeds;
  std::optional<Incoming> source;
  LoadScope scope = LoadScope::kEverything;
  bool wrap = false, compile = false, wrap_outside = false;  // the wrappers, from the inside out
  std::int64_t stop = 0;
  std::int64_t save_every = 0;
  bool async_save = false;
  CheckpointStore store;
  fs::path trace, attributes, outputs;  // each may be empty
};

// Loads, trains to the stop or until it is preempted, and saves. An earlier save that fails is reported and
// training goes on; the result is then false. Any other failure throws an Error.
bool run_job(Backend& backend, Job job, const Seams& seams);

}  // namespace ckptcheck::reference
