#pragma once

#include <vector>

#include "reference_impl/model/parameter.h"
#include "reference_impl/train/settings.h"

namespace ckptcheck::reference {

// PyTorch's AdamW, with its clip_grad_norm_. Each parameter counts its own updates, since a task's head is
// updated only on that task's steps.
class Optimizer {
 public:
  struct Slot {
    std::string name;
    std::shared_ptr<Parameter> parameter;
    Floats exp_avg;
    Floats exp_avg_sq;
    std::int64_t updates = 0;
  };

  // Indices into slots().
  using Selection = std::vector<std::size_t>;

  Optimizer(Backend& backend, const Parameters& parameters, const Settings& settings);

  std::vector<Slot>& slots() { return slots_; }
  const std::vector<Slot>& slots() const { return slots_; }
  Selection select(const Parameters& parameters) const;

  // Counts one more update and copies its scalars to the backend. This half cannot be recorded.
  void stage(const Selection& selection, double rate);
  // Runs the update's operations. The gradients are left as they were, unclipped.
  void update(const Selection& selection) const;

 private:
  Backend& backend_;
  Settings settings_;
  std::vector<Slot> slots_;
  // Indexed by place in the selection.
  Buffer<AdamWScalars> scalars_;
  Floats squares_;
  Floats gradient_scale_;
};

}  // namespace ckptcheck::reference
