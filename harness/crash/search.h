#pragma once

#include "harness/crash/replay.h"

// The distinct states that a crash can leave, in the order in which a budget is best spent on them.
namespace ckptcheck::crash {

struct Listing {
  std::vector<Recipe> states;  // the first is the one in which nothing went wrong
  bool whole = true;           // false if the model allows more than were listed
};

// `checkpoints` are paths from the root. The order depends on the seed, and not on the names of files.
// `saved` counts the operations of a save that was complete before the recording ended.
Listing states_after_kill(const Replay& replay, const Words& checkpoints, std::uint64_t seed,
                          std::size_t saved = SIZE_MAX);
Listing states_after_power_loss(const Replay& replay, const Words& checkpoints, std::uint64_t seed,
                                std::size_t saved = SIZE_MAX);

// Of the final state, which `real` holds, with one of these files damaged.
Listing damaged_states(const Replay& replay, const fs::path& real, const Words& files, std::uint64_t seed);

// The operations that are worth failing first come first: one of each kind on each file.
std::vector<const Operation*> calls_to_fail(const Recording& recording, std::size_t most, std::uint64_t seed);

}  // namespace ckptcheck::crash
