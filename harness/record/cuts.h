#pragma once

#include "harness/record/record.h"

// A run that the harness ended may have gone on for some steps after the one that it saved. These give the
// part of its record that a resume goes on from, and leave the record itself as it is.
namespace ckptcheck {

// A run as if it had stopped after so many updates, which are that step.
Record up_to_update(Record run, std::int64_t updates, std::int64_t step);

// The run that resumed it shows which step that was. Where a trainer keeps several checkpoints, starting from
// an older one is a fault, and moves nothing. `step_at_save` is the last that it had logged.
Record up_to_actual_cut(const Record& ended, const Record& resumed, std::int64_t step_at_save,
                        bool saves_to_one_path);

// A probe counts on from the updates that its run was told came before it. This corrects the counts in its
// census, if the cut has since moved back by so many updates.
Censuses counted_from_earlier(const Censuses& censuses, std::int64_t updates);

// For a run that is resumed from its checkpoint of an earlier step.
Record up_to_step(const Record& run, std::int64_t step);

}  // namespace ckptcheck
