#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "harness/tree/text.h"

// What the expectation `survives` is given, and what it found: docs/crash.md.
namespace ckptcheck {

struct SweepOptions {
  static constexpr std::size_t kDefaultBudget = 200;

  std::optional<std::size_t> budget;  // overrides the case's
  std::uint64_t seed = 1;
  bool stops_at_failure = false;
};

// Where training ends up after a crash, the worst first.
enum class Outcome {
  kSilentlyWrong,
  kNothingRecoverable,
  kGoodCheckpointUnused,
  kLostFinishedWork,
  kNotReported,
  kUndecided,
  kNoticed,
  kResumedFromOld,
  kResumedFromNew,
};

inline bool is_failure(Outcome outcome) { return outcome < Outcome::kUndecided; }
std::string_view name_of(Outcome outcome);

struct SweptState {
  std::string name;
  std::size_t after = 0;  // operations
  Outcome outcome = Outcome::kUndecided;
  std::string harm;   // what was lost, damaged or failed
  std::string cause;  // of a failure
};

struct Sweep {
  std::string kind;
  std::int64_t old_step = 0, new_step = 0;
  Words operations;
  std::size_t budget = 0;
  std::uint64_t seed = 0;
  std::size_t found = 0;  // distinct states
  bool whole = true;      // false if there are more than were found
  std::vector<SweptState> states;
  bool confirmed = false;  // its failures do not rest on forked runs alone

  // "41 of 41 states: 30 resumed from the old checkpoint, ...".
  std::string text() const;
};

// "3 silently wrong, 9 with nothing recoverable".
std::string show_outcomes(const std::map<Outcome, std::size_t>& counts);

}  // namespace ckptcheck
