#pragma once

#include "harness/pin/pin.h"
#include "harness/run/run_result.h"

// Copying what two runs left into a pin, with no absolute path and no secret.
namespace ckptcheck {

enum class PinnedFiles {
  kNeeded,  // the last save, and what the resume read
  kAll,     // also older checkpoints, text files and folders, for a resume that only looks whether they exist
};

// Writes the files and the traces of both into `pin.folder`, and fills in their entries and the state files.
// Returns the keys whose secrets it masked. Throws an Error if they are too large, or if a path or a secret
// lies where it cannot be taken out.
Words store_runs(const RunResult& saver, const RunResult& continued, const TrainerFile& trainer,
                 PinnedFiles which, Pin& pin);

// A text as a pin may hold it.
std::string as_pinned(const std::string& text, const RunResult& run, const TrainerFile& trainer);

}  // namespace ckptcheck
