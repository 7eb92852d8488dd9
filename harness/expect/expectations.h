#pragma once

#include "harness/expect/evidence.h"

namespace ckptcheck {

// What an expectation's table can name. It notes each use, so that the expectation is checked only when its
// runs have left evidence.
class Scope {
 public:
  Scope(Case& owner, Expectation& expectation) : case_(owner), expectation_(expectation) {}

  RunId run(const Node& name);
  RunId control(const Node& name);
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

Expectation read_expectation(const Node& table, Case& owner);

// Each kind validates its table now, and returns the check to make when the runs are over.
namespace expect {

Check agrees_with(const Node& table, Scope& scope);
Check complains(const Node& table, Scope& scope);
Check continues(const Node& table, Scope& scope);
Check differs_from(const Node& table, Scope& scope);
Check fails(const Node& table, Scope& scope);
Check forwards(const Node& table, Scope& scope);
Check has_keys(const Node& table, Scope& scope);
Check leaves(const Node& table, Scope& scope);
Check no_keys(const Node& table, Scope& scope);
Check no_values(const Node& table, Scope& scope);
Check rejects(const Node& table, Scope& scope);
Check restores(const Node& table, Scope& scope);
Check resumes_samples_of(const Node& table, Scope& scope);
Check same_as(const Node& table, Scope& scope);
Check starts_after_step(const Node& table, Scope& scope);
Check status(const Node& table, Scope& scope);
Check survives(const Node& table, Scope& scope);
Check values(const Node& table, Scope& scope);

}  // namespace expect
}  // namespace ckptcheck
