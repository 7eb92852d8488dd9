#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// From the differences between traces to the grounds for a verdict.
namespace ckptcheck {

// What one of the runs started without. No control confirms it, so from the probe it is only a suspicion.
Grounds not_restored(const Lineage& runs, std::size_t run);

// A wrong number of updates, and what a trainer's own trace shows it to have started without. If there is
// any, the runs cannot be laid beside the control.
Grounds miscounts(const Trial& trial);

// What the last run started without, as far as it then differs from the control.
Grounds confirmed_not_restored(const Trial& trial, const std::vector<RankComparison>& ranks);

// What differs although the controls agree on it, on the ranks that diverge first: the earliest cause, and
// then each component that differs for a reason of its own. The noise must have been measured.
Grounds divergences_of(const Trial& trial, const std::vector<RankComparison>& ranks);

// If there is no such cause: why what differs all the same cannot be judged.
std::optional<Ground> unrepeatable(const Trial& trial, const RankComparison& comparison,
                                   const Tolerance& tolerance);

}  // namespace ckptcheck
