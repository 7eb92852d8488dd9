#pragma once

#include "harness/record/trace.h"

namespace ckptcheck {

// The JSON lines from which `read_trace` gives this trace again, but for its load, its evaluations and its
// answers.
std::string text_of(const Trace& trace);

}  // namespace ckptcheck
