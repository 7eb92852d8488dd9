#pragma once

#include "harness/classify/classify.h"
#include "harness/run/runs.h"

namespace ckptcheck {

// The trees that the runs of one case left.
class Evidence : public Runs {
 public:
  Evidence(const Case& spec, const Plan& plan, const Setup& setup, RunSource& source, fs::path folder)
      : Runs(plan, setup, source, std::move(folder)), case_(spec) {}

  Classification classification() const;

  // Empty if the view's branch selects nothing.
  Tree tree(const View& given) const;
  // Throws an Error, with the nearest key, if it selects nothing.
  Tree filled_tree(const View& given) const;
  Tree checkpoint_tree(const RunResult& run) const;

 private:
  View resolved(View view) const;  // to a file, if it names one that a run wrote
  Tree whole_tree(const View& view) const;
  Tree weights(const View& given) const;

  const Case& case_;
  mutable std::optional<Classification> derived_;
};

}  // namespace ckptcheck
