#pragma once

#include "harness/judge/divergence.h"

// The state that a run started with, against the state that its parent saved. This needs no control, so it is
// exact even for a trainer that does not repeat itself.
namespace ckptcheck {

// What the rank of `resumed` lacks, as divergences at the start. `savers` are all ranks of the parent. From
// the probe's traces these are only suspicions, since the save cannot be seen exactly.
Divergences lost_state(const Trace& resumed, const std::vector<const Trace*>& savers, std::size_t rank);

// Whether an RNG was ever set to a state that `saver` had when it saved.
bool was_restored(std::string_view generator, const Trace& resumed, const Trace& saver);

// The states in which a run may have been saved, the latest last.
std::vector<const State*> saved_states(const Trace& saver);

struct Resharding {
  std::vector<Divergences> lost;  // for each rank of the resumed run
  Words incomparable;             // tensors whose shapes differ, since each rank holds a piece
  std::size_t compared = 0;
};

// For runs with different numbers of ranks. Only tensors count, and each may come from any rank.
Resharding lost_in_resharding(const std::vector<const Trace*>& resumed,
                              const std::vector<const Trace*>& savers);

}  // namespace ckptcheck
