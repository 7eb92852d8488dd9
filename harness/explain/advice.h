#pragma once

#include "harness/record/trace.h"

// Remedies in the terms of the framework that the probe saw. docs/fix-a-resume.md shows each at work.
namespace ckptcheck {

// The general remedy, if the trace is not the probe's.
std::string remedy_for(Component lost, const Trace* trace);

// For an RNG that was restored, and is out of step all the same.
std::string remedy_for_moved_generator(const Trace& trace);

}  // namespace ckptcheck
