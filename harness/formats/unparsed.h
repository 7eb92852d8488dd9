#pragma once

#include "harness/formats/checkpoint.h"

// Telling weights that we cannot read from the logs, pictures and code that lie beside a checkpoint.
namespace ckptcheck {

// Whether some library gives this suffix to its weights, perhaps before that of a compressor: .h5, .pt.gz.
bool has_weights_suffix(std::string_view name);

// Whether a file that we did not parse may hold weights or training state.
bool may_hold_state(const Region& file, const CheckpointFile& entry);

}  // namespace ckptcheck
