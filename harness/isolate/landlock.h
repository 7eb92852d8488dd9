#pragma once

#include "harness/isolate/sandbox.h"

// A second guard behind the tracer: the kernel itself refuses a write that was not sent to the layer.
namespace ckptcheck::isolate {

// Whether this kernel has it, in a version that allows a rename between folders (Linux 5.19).
bool has_landlock();

// For this process and all that it starts. Throws an Error.
void restrict_writes(const Sandbox& sandbox);

}  // namespace ckptcheck::isolate
