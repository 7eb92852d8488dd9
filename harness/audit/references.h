#pragma once

#include "harness/audit/runs.h"

// Links, pointers and checkpoints that name another checkpoint.
namespace ckptcheck::audit {

// Gives the link's row the condition of its target, or a finding if there is none.
void follow_link(const Link& link);

// Adds a finding to the newest of a run's rows if the best checkpoint that it names is gone.
void check_best_checkpoint(const Rows& rows);

}  // namespace ckptcheck::audit
