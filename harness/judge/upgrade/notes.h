#pragma once

#include "harness/judge/upgrade/inputs.h"
#include "harness/judge/upgrade/last_save.h"
#include "harness/judge/upgrade/losses.h"

// What the judgement of an upgrade says about its own reach.
namespace ckptcheck {

struct RankAgainstPin {
  RestoredState start;
  Inputs inputs;
  LossComparison losses;
};

// The rules that match nothing, and the renames that have none.
void note_rules(const RestoredState& start, Judgement& judgement);

// For a PASS: what was exact, what was within rounding, and what was not compared.
void note_what_was_compared(const RankAgainstPin& first, const LastSave& save, const Words& changes,
                            Judgement& judgement);

}  // namespace ckptcheck
