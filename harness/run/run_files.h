#pragma once

#include "harness/run/logs.h"

// The harness's own changes to what a run finds. None goes through a link that leaves the harness's folders.
namespace ckptcheck {

// Copies a checkpoint, with the files that its links lead to if those are inside one of `followed`. Any other
// link stays a link.
void copy_checkpoint(const fs::path& from, const fs::path& to, const std::vector<fs::path>& followed);

// A checkpoint that a case names, and the files that its own entries link to, as in a hub's cache.
std::vector<fs::path> files_named_by(const fs::path& checkpoint);

// Empties a metrics file that a run is about to find through a link. If that leads out of its folder, it is
// emptied in the sandbox; with no such sandbox, this throws unless the file is empty.
void empty_metrics(const RunResult& run, const fs::path& metrics,
                   const std::optional<isolate::Sandbox>& sandbox);

// If links in the live folder lead to files that the run wrote in its sandbox, makes those readable through
// `RunResult::written`. Lines that a linked metrics file had before the run are left out.
void mirror_linked_files(RunResult& run, const isolate::Sandbox& sandbox, const TrainerFile& trainer,
                         LogWatch& logs);

}  // namespace ckptcheck
