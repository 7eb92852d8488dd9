#pragma once

#include <string_view>

#include "reference_impl/train/seams.h"

// Deliberate defects, each of which makes a real checkpoint bug happen by replacing a seam.
namespace ckptcheck::reference::faults {

Words names();

// Throws an Error for an unknown name.
Seams seams_with(std::string_view name);

void attribute_not_forwarded(Seams& seams);
void write_not_forwarded(Seams& seams);
void wrapper_prefix_leak(Seams& seams);
void wrapper_never_compiles(Seams& seams);
void moments_dropped(Seams& seams);
void lenient_load_drops_keys(Seams& seams);
void steps_skipped(Seams& seams);
void resume_ignored(Seams& seams);

// Leaves one field of the training state as a fresh run has it.
void not_restored(Seams& seams, const char* field);

}  // namespace ckptcheck::reference::faults
