#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Words a ground that is about a checkpoint or another state file.
Finding explain_file(const Ground& ground, const Trial& trial);

}  // namespace ckptcheck
