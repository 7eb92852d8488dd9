#pragma once

#include "harness/run/run_result.h"

// What a run that gets a signal must do, and what its signal has to do with a later failure.
namespace ckptcheck {

// Why it cannot be resumed, or says nothing, if that is so. Its cut must have been placed.
std::optional<Finding> check_signalled(const RunResult& run, const Setup& setup);

// `findings` are those of a resumed run. If its parent got a signal, each is given the signal's phase, and a
// cause that lies in how the signal was handled comes first.
void blame_signal(const RunResult& resumed, const TrainerFile& trainer, Findings& findings);

}  // namespace ckptcheck
