#pragma once

#include "harness/record/record.h"

// Counting a run's steps, which are not always its optimizer's updates.
namespace ckptcheck {

// False if the trace or the log shows other updates than the planned ones. A sparse log may show nothing.
bool made_planned_steps(const Record& run);

// How far a run went: its updates, or else the steps that it logged.
std::int64_t progress_of(const Record& run);

// How many updates come before each of the runs.
std::vector<std::int64_t> cuts_of(const Lineage& runs);

// The run that made an update, counted from 1 over all of them, and the trainer's step that it belongs to.
std::size_t run_with(const Lineage& runs, std::int64_t update);
std::int64_t step_of(const Lineage& runs, std::int64_t update);

// "step 8", or "update 15 (step 8)".
std::string show_update(const Lineage& runs, std::int64_t update);

// The checkpoint that a resumed run read, if it passed over the one that its parent saved last.
std::optional<std::string> other_save_taken(const Record& run, const Record& parent);

}  // namespace ckptcheck
