#pragma once

#include "harness/case/case.h"

namespace ckptcheck {

// What an expectation's table can name. It notes each use, so that the expectation is checked only when its
// runs have left evidence.
class Scope {
 public:
  Scope(Case& owner, Expectation& expectation) : case_(owner), expectation_(expectation) {}

  RunId run(const Node& name);
  RunId control(const Node& name);
  // The resume that a pin records, by the run that stands for its checkpoint.
  RunId pinned_resume(RunId saver);
  RunSpec& spec(RunId run) { return case_.runs[run]; }
  StepRef step(RunId run, const Node& step);
  View view(const Node& text);
  void use_classification(const Node& where);
  void use_sweep(const Node& where);

  // Both sides of a comparison, which must not be one and the same.
  std::pair<View, View> views(const Node& table, std::string_view other);

 private:
  Case& case_;
  Expectation& expectation_;
};

// It validates its table at once, and returns the check to make when the runs are over.
struct ExpectationKind {
  Words keys;  // the first names it
  Check (*read)(const Node& table, Scope& scope);
};
using ExpectationKinds = std::vector<ExpectationKind>;

Expectation read_expectation(const Node& table, Case& owner, const ExpectationKinds& kinds);

}  // namespace ckptcheck
