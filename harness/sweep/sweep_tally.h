#pragma once

#include "harness/crash/cause.h"
#include "harness/sweep/recoveries.h"

namespace ckptcheck {

struct StateResult {
  Outcome outcome = Outcome::kUndecided;
  Recovery recovery;
  std::optional<std::string> good;  // a checkpoint that the state has whole
};

// A state that fails.
struct Example {
  StateResult result;
  crash::Cause cause;
  Words story;
  fs::path recording;
  crash::Recipe recipe;
  std::function<Outcome()> in_fresh_processes;
};

// Counts the states of a sweep, and makes one finding of those that share a cause.
class SweepTally {
 public:
  SweepTally(Sweep sweep, const Runs& runs) : sweep_(std::move(sweep)), runs_(runs) {}

  bool wants_more() const;

  void add(std::string name, std::size_t after, std::string harm, const StateResult& result);
  // For the state that was added last. True if it is now the one that stands for its cause.
  bool explain(Example example);

  // Calls `try_states`, and then adds the findings. After an interrupt it adds the failures so far, and
  // throws.
  void fill(const std::function<void()>& try_states, Verdict& verdict);

 private:
  void conclude(Verdict& verdict);

  struct Group {
    Example example;
    std::map<Outcome, std::size_t> counts;
    Words files;
  };

  Finding finding_for(const Group& group) const;

  Sweep sweep_;
  const Runs& runs_;
  std::map<std::string, Group> groups_;
  std::optional<Finding> undecided_;
  int hangs_ = 0;
};

}  // namespace ckptcheck
