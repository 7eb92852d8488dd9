#pragma once

#include "harness/judge/experiment.h"
#include "harness/judge/judgement.h"

namespace ckptcheck {

// Whether experiments should measure the noise. Two controls may have agreed by chance if they ran on a
// device, or if the first run's arithmetic differs from theirs before its cut.
bool expects_noise(const Trial& trial, const Judgement& judgement);

// One rare event may set a noisy run far apart, but not the same resume when it is made `again`. If that
// shows no difference, a FAIL that rests on distances alone becomes INCONCLUSIVE. Says whether it has.
bool doubt_if_chance(const Experiment& again, const Laboratory& laboratory, Judgement& judgement);

// An autotuner chooses its kernels once in each process, so several controls may agree where a resume does
// not. If `impact`, which `resume` has shown, may be of that kind, the resume is made again. Gives the first
// repeat that shows no difference, or null. `cut` is the step after which its last process began.
const ExperimentResult* exact_repeat_of(Experiment resume, const Impact& impact, std::int64_t cut,
                                        const Laboratory& laboratory);

// Of the process that began after `cut`, where its own choice of kernels would show.
bool is_in_first_steps(const Impact& impact, std::int64_t cut);

// A FAIL becomes INCONCLUSIVE if the case's own resume has such a repeat. Says whether it has.
bool doubt_if_not_repeated(const Impact& impact, const Trial& trial, const Laboratory& laboratory,
                           Judgement& judgement);

}  // namespace ckptcheck
