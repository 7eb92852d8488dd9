#pragma once

#include "harness/classify/classify.h"
#include "harness/run/runs.h"

namespace ckptcheck {

// The trees that the runs of one case left.
class Evidence : public Runs {
 public:
  Evidence(const Case& spec, const Plan& plan, const Setup& setup, Workspace& workspace, fs::path folder)
      : Runs(plan, setup, workspace, std::move(folder)), case_(spec) {}

  Classification classification() const;

  // Empty if the view's branch selects nothing.
  Tree tree(const View& view) const;
  // Throws an Error, with the nearest key, if it selects nothing.
  Tree filled_tree(const View& view) const;
  Tree checkpoint_tree(const RunResult& run) const;

  // The case's own if it states one, or else the trainer file's.
  Tolerance tolerance(const Tolerance& stated) const {
    return stated.is_bitwise() ? trainer().tolerance : stated;
  }

 private:
  Tree whole_tree(const View& view) const;
  Tree weights(const View& view) const;

  const Case& case_;
  mutable std::optional<Classification> derived_;
};

}  // namespace ckptcheck
