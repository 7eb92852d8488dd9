#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Gradients that differ although the inputs and the last update agree follow from what happened between the
// steps, such as a save. These are the components that the run shows to have changed there, and the control
// does not. Empty for other causes, and for the probe's traces, which do not show the control between steps.
Findings changed_between_steps(const Divergence& cause, const RankComparison& comparison, const Trial& trial);

// An evaluation that comes with a save, and draws from an RNG, is why such a run trains otherwise. This
// rewords the findings about that RNG, so that the save is not blamed.
void name_evaluations_that_draw(Findings& findings, const Trial& trial);

}  // namespace ckptcheck
