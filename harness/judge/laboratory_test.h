#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "harness/judge/experiment.h"

namespace ckptcheck {

// A laboratory whose experiments come out as `answer` says. An empty answer means that the budget has ended.
class ScriptedLaboratory {
 public:
  using Outcome = std::optional<ExperimentResult>;

  virtual ~ScriptedLaboratory() = default;
  virtual Outcome answer(const Experiment& experiment) const = 0;

  std::vector<Experiment> made;
  Laboratory laboratory{.run = std::bind_front(&ScriptedLaboratory::run, this), .can_set_total = true};

 private:
  const ExperimentResult* run(const Experiment& experiment) {
    made.push_back(experiment);
    Outcome outcome = answer(experiment);
    return outcome ? &results_.emplace_back(std::move(*outcome)) : nullptr;
  }

  std::deque<ExperimentResult> results_;
};

}  // namespace ckptcheck
