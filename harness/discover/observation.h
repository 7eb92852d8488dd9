#pragma once

#include "harness/discover/trials.h"

namespace ckptcheck {

// Watches a fresh run until it has saved often enough, and fills in its steps, its checkpoints and what must
// be hidden from it. Throws Unproven if it saves nothing that a run could resume from.
Observed observe(Discovered& discovered, Trials& trials);

// A run that was ended early may have saved only its best models or its samples by then. Returns whether a
// longer one saves something else too, which `trials` then waits for.
bool saves_more_later(const Discovered& discovered, const Observed& observed, Trials& trials);

// Makes one of the observed series the checkpoint. `other_runs` show which of its names vary from run to run.
void choose_checkpoint(Discovered& discovered, const Observed& observed, const Series& series,
                       const OtherRuns& other_runs = {});

// Also hides the checkpoints that do not exist yet, since a trainer file outlives today's. What the observed
// run read stays in sight.
void hide_outputs(Discovered& discovered, const Observed& observed);

}  // namespace ckptcheck
