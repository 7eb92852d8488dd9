#pragma once

#include "harness/expect/history.h"

// From the differences between a resumed run and its control to their root cause: docs/verdicts.md.
namespace ckptcheck {

// The findings of the ranks on which the runs part first. Empty if no cause can be told from noise.
Findings diagnose(std::vector<HistoryCheck>& checks);

// Only what the last run of the chain started without.
Findings diagnose_start(std::vector<HistoryCheck>& checks);

// The same with no control to confirm it, which the probe's traces need.
Findings suspected_losses(const RunResult& run, const RunResult& saver);

// For two runs with different numbers of ranks. Throws Unproven if not every tensor can be compared.
Findings lost_in_resharding(const RunResult& run, const RunResult& saver);

}  // namespace ckptcheck
