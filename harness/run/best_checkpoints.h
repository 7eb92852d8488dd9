#pragma once

#include "harness/run/run_result.h"

// A trainer that rotates its checkpoints may spare its best ones. These tell which those are.
namespace ckptcheck {

// The steps of the numbered checkpoints in a run's folder, without that of a blocked save.
std::set<std::int64_t> steps_left_by(const RunResult& run, const TrainerFile& trainer);

// Those of them that the run itself calls its best: by their path or their step in its newest checkpoint or
// in a small file or a link beside that, or by their own names.
std::set<std::int64_t> steps_named_as_best(const RunResult& run, const TrainerFile& trainer);

// Whether its newest checkpoint is Lightning's, which never removes the one that it resumed from.
bool spares_its_source(const RunResult& run, const TrainerFile& trainer);

// With one checkpoint to keep, a trainer may end with its best alone, as Trainer does. This is then the
// reason why a case that needs the last one is skipped.
std::optional<Finding> check_only_best_is_left(const RunResult& run, const TrainerFile& trainer);

}  // namespace ckptcheck
