#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// What the logged losses say about runs that have no trace. A log is an output: it may add evidence, but it
// never outranks the state files.
namespace ckptcheck {

struct LossGap {
  std::size_t run = 0;
  std::int64_t step = 0;
  Differences differences;
};

// The first step whose losses differ, among those that both logged.
std::optional<LossGap> first_gap(const std::vector<LoggedLoss>& actual,
                                 const std::vector<LoggedLoss>& expected, const Tolerance& tolerance);

// The same over the steps that each of the runs was to make.
std::optional<LossGap> first_gap(const Trial& trial, const Tolerance& tolerance);

// Whether a loss of the last run's own steps could be compared at all.
bool shares_a_loss(const Trial& trial);

// A resumed run that logs other steps than remain.
std::optional<Ground> wrong_logged_steps(const Trial& trial);

// A script that ignores its checkpoint and trains again from step 0 ends with the right files.
enum class Resumption { kWentOn, kRepeatedSteps, kNotShown };
std::pair<Resumption, std::size_t> resumption_in_logs(const Trial& trial, const Tolerance& tolerance);

// The step from which the control's loss stays infinite or NaN.
std::optional<std::int64_t> blown_up_at(const Record& control);

}  // namespace ckptcheck
