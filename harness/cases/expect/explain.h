#pragma once

#include "harness/cases/evidence.h"
#include "harness/trace/divergence.h"

// The findings that several expectations share.
namespace ckptcheck {

// INCONCLUSIVE, because the trainer did not show something.
Finding unobserved(std::string message);

// INCONCLUSIVE, because a file's contents are hidden from us.
Finding unread_format(std::string message);

// Throws Unproven if the run wrote none.
const Trace& trace_of(const RunResult& run);

// Throws Unproven if the tree holds a file whose keys we cannot see.
void require_visible_keys(const Tree& tree, const View& view);

// The keys that the run's load missed, if any.
std::optional<Finding> unmatched_keys(const RunResult& run);

// Adds a finding for each component that `run` started without. Both runs must have traces.
void find_lost_state(const RunResult& run, const RunResult& saver, Findings& findings);

Finding explain(const Divergence& divergence, const std::string& run, const std::string& control);

// INCONCLUSIVE: two executions of the control differ, as `how` says.
Finding not_reproducible(const std::string& control, const std::string& how, std::int64_t step);

// INCONCLUSIVE: the control's loss is NaN or infinite.
Finding not_finite(const std::string& control, std::int64_t step);

// ERROR: the run that was stopped differs from the control before anything was loaded.
Finding differs_before_cut(const RunResult& first, const std::string& control, const std::string& how,
                           std::int64_t step);

// A FAIL about a difference between two trees, labelled with the component that its first key suggests.
Finding difference_finding(std::string code, std::string message, const Differences& differences,
                           const View& view);

}  // namespace ckptcheck
