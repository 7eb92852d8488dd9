#pragma once

#include "harness/judge/divergence.h"
#include "harness/record/record.h"

// The findings that the explainer and several expectations share.
namespace ckptcheck {

inline constexpr std::string_view kSetupWhy =
    "No checkpoint was being loaded, so this says nothing about resuming.";

// The reason why a case does not run.
Finding skipped(std::string reason, std::string remedy);
// INCONCLUSIVE, because the trainer did not show something.
Finding unobserved(std::string message);
// INCONCLUSIVE, because a file's contents are hidden from us.
Finding unread_format(std::string message);
// INCONCLUSIVE: two executions of the control differ, as `how` says.
Finding not_reproducible(const std::string& control, const std::string& how, std::int64_t step);

// A FAIL if the run loaded a checkpoint, and otherwise an ERROR in the set-up.
Finding wrong_step_count(const Record& run, std::optional<std::int64_t> due = std::nullopt);

// The keys that the run's load missed, if any.
std::optional<Finding> unmatched_keys(const Record& run);

// A FAIL with the harm and the remedy of losing that component, in the terms of the trace's framework.
Finding about_component(std::string code, std::string message, Component component,
                        const Differences& differences, const Trace* trace = nullptr);

// A finding for each component that one rank of `run` started without.
Findings explain_lost_state(const Divergences& lost, const Record& run, const Record& saver,
                            std::size_t rank);

// The last of `runs` to have made that update diverges from the control.
Finding explain_divergence(const Divergence& divergence, const Lineage& runs, const Record& run,
                           const Record& control);

}  // namespace ckptcheck
