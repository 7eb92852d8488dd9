#pragma once

#include "harness/classify/classify.h"
#include "harness/run/run_result.h"

namespace ckptcheck {

// The key coverage of the load in the last run of a chain, which must have a trace.
Classification classify_traced_load(const Chain& chain, Rules rules);

}  // namespace ckptcheck
