#pragma once

#include "harness/run/run_result.h"

// What every run must do, whether or not an expectation mentions it.
namespace ckptcheck {

// A SKIP, if the run was to use a listed device and exited with 77 to say that the machine lacks it. An
// ERROR, if it was to use a GPU and says that it did not.
std::optional<Finding> check_device(const RunResult& run);

// Why the run left no evidence to judge, if that is so. For a run that loaded another's checkpoint this is a
// FAIL; for any other it is an ERROR in the set-up.
std::optional<Finding> check_finished(const RunResult& run, const TrainerFile& trainer);

// The answers to attribute requests.
Findings check_requests(const RunResult& run);

// INCONCLUSIVE, for a verdict that needs all of an overlong log.
Finding unsearchable(const fs::path& log);

// The lines of its log with a word such as error, failed or warning.
std::int64_t complaints_in(const RunResult& run);

// The command and the tail of its log.
Value facts_of(const RunResult& run);

}  // namespace ckptcheck
