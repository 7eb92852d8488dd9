#pragma once

#include "harness/run/run_result.h"

// Filling in the trainer file's command for one run that is about to start.
namespace ckptcheck {

// `resumed` is the checkpoint that a resumed run is told of.
Placeholders placeholders_of(const RunResult& run, const Saved& resumed, const Setup& setup);

// It writes the files that some of the run's options stand for.
Words command_of(const RunResult& run, const TrainerFile& trainer, const Placeholders& values);

}  // namespace ckptcheck
