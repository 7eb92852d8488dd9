#pragma once

#include "harness/judge/experiment.h"
#include "harness/judge/judgement.h"

namespace ckptcheck {

// One rare event may set a noisy run far apart, but not the same resume when it is made `again`. If that
// shows no difference, a FAIL that rests on distances alone becomes INCONCLUSIVE. Says whether it has.
bool doubt_if_chance(const Experiment& again, const Laboratory& laboratory, Judgement& judgement);

}  // namespace ckptcheck
