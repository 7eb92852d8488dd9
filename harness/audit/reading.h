#pragma once

#include "harness/audit/row.h"

namespace ckptcheck::audit {

// Reads one checkpoint by itself, and sets its condition, facts and findings. Whatever is wrong with it
// becomes a finding, not an exception. `being_written` are the files that some process has open for writing.
void read_row(Row& row, Depth depth, const std::set<fs::path>& being_written, const Meter& meter);

// Leaves a checkpoint unjudged, with the reason as its only note.
void pass_over(Row& row, Condition condition, std::string note);

// Takes back the findings of a faulty checkpoint if it shows that something is still writing or removing it.
void excuse_if_active(Row& row);

}  // namespace ckptcheck::audit
