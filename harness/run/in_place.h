#pragma once

#include "harness/run/run_result.h"

// A trainer that saves in place writes into its layer, and the layer's version of its output folder is the
// run's {out}: docs/trainer-files.md.
namespace ckptcheck {

// Takes the real files that the trainer file hides out of a fresh run's sight, so that it cannot resume from
// them, and their numbers cannot upset its rotation.
void hide_real_files(const TrainerFile& trainer, const isolate::Layer& layer);

// Throws unless all that the harness changes for this trainer stays in the layer.
void require_private_files(const TrainerFile& trainer, const isolate::Sandbox& sandbox);

// Where the bytes of a path are if the run or its parents wrote them. It is empty for a real file.
fs::path locate_in_layer(const isolate::Sandbox& sandbox, const fs::path& path);

// Tells the probe which files of the output folder are the run's own, and not the user's code or data.
void list_inherited_files(const RunResult& run);

void remove_compiled_modules(const fs::path& folder);

// Once a run is over, removes what it did not write for itself: compiled modules, and the edited config
// files.
void remove_by_products(const TrainerFile& trainer, const isolate::Layer& layer);

}  // namespace ckptcheck
