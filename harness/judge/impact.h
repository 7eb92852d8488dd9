#pragma once

#include "harness/judge/judgement.h"

namespace ckptcheck {

// Of the grounds against a trial. A key among the judgement's `copies` has none.
Impact impact_of(const Judgement& judgement, const Trial& trial);

// Those keys, as far as they are all that the grounds hold against it.
Words lost_copies(const Judgement& judgement);

}  // namespace ckptcheck
