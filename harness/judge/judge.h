#pragma once

#include <variant>

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Decides whether runs agree with their control, or asks for one more run: docs/verdicts.md. It starts no
// process and writes no file, and the same trial always gets the same answer. The judgement points into the
// trial's records. It throws an Error only if a file's bytes cannot be read.
std::variant<Judgement, Request> judge(const Trial& trial, const Policy& policy);

}  // namespace ckptcheck
