#pragma once

#include "harness/cases/run_result.h"
#include "harness/classify/classify.h"

namespace ckptcheck {

// The key coverage of the load in the last run of a chain, which must have a trace.
Classification classify_traced_load(const Chain& chain, Rules rules);

}  // namespace ckptcheck
