#pragma once

#include "harness/expect/evidence.h"
#include "harness/expect/history.h"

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

// Throws Unproven unless both have traces of as many ranks, and either both or neither are the probe's.
void require_same_observer(const RunResult& run, const RunResult& other);

// A FAIL with the harm and the remedy of losing that component in that run.
Finding about_component(std::string code, std::string message, Component component,
                        const Differences& differences, const RunResult& run);

// A finding for each component that one rank of `run` started without.
Findings explain_losses(const Divergences& lost, const RunResult& run, const RunResult& saver,
                        std::size_t rank);

Finding explain(const Divergence& divergence, const HistoryCheck& check, const std::string& run);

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
