#pragma once

#include "harness/case/case.h"

namespace ckptcheck {

// Reads [runs], each laid over [every_run], into a case that already has its files.
void read_runs(const Node& root, Case& into);

// The run that a text names.
RunId run_named(const Case& owner, const Node& name);

// Runs and files have names that can stand in a view and in a path.
void require_plain_name(const Node& field);

}  // namespace ckptcheck
