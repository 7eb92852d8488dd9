#pragma once

#include "harness/compare/diff.h"

// What `diff --consolidate` does about a ZeRO checkpoint.
namespace ckptcheck {

// An export stores a tied weight once. Removes the other names of such weights from `zero`, and returns them.
Words drop_unexported_ties(Tree& zero, const Tree& exported);

// A working copy is its fp32 weight rounded, and then adds nothing. One that is not is compared, under
// KEY/__working_copy__, unless the fp32 weights differ already.
void compare_working_copies(Diff& diff, const Tree& copies_a, const Tree& copies_b,
                            const Tolerance& tolerance);

}  // namespace ckptcheck
