#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// Comparing one rank's traces with the control's, update by update.
namespace ckptcheck {

// Why two runs' traces cannot be compared, unless they have as many ranks and the same observer.
std::optional<Ground> unlike_observers(const Record& run, const Record& other);

// Every run must have that rank's trace.
RankComparison compare_rank(const Trial& trial, std::size_t rank, const Policy& policy);

// Adds how another execution of the control's last run differs from it.
void measure_noise(RankComparison& comparison, const Trial& trial, const Record& repeat,
                   const Policy& policy);

// Of a difference that was found. The noise must have been measured.
Ruling ruling_on(const RankComparison& comparison, const Divergence& where, const Difference& what);

// What arithmetic produces, which cannot be compared once anything that feeds it varies.
bool is_computed(const Divergence& divergence);

bool shows_weights(const Moment* moment);

// Notes what a PASS does not cover: the components that ended as they started, and those that were neither
// compared at the end nor `seen` elsewhere.
void note_limits(const Moment* start, const State& end, std::set<Component> seen, const Tolerance& tolerance,
                 Judgement& judgement);

// For a rank in which nothing differs: why too little was seen to call the runs equal, or else its limits.
std::optional<Ground> conclude_rank(const RankComparison& comparison, const Trial& trial,
                                    const Tolerance& tolerance, Judgement& judgement);

}  // namespace ckptcheck
