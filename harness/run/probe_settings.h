#pragma once

#include "harness/launch/probe.h"
#include "harness/run/run_result.h"

namespace ckptcheck {

// Tells the probe what to do in a run, through its folder and the environment. `values` are the run's
// placeholders.
void instruct_probe(const RunResult& run, const TrainerFile& trainer, const Words& warm_up_sites,
                    const Placeholders& values, Environment& environment);

// The keys that the run finds changed in its config files, as "KEY=VALUE".
Words edited_keys(const RunPlan& plan, const TrainerFile& trainer, const Placeholders& values);

}  // namespace ckptcheck
