#pragma once

#include <array>

#include "reference_impl/train/settings.h"
#include "reference_impl/train/shadow.h"

namespace ckptcheck::reference {

// PyTorch's AdamW, with its clip_grad_norm_. Each parameter counts its own updates, since a task's head is
// updated only on that task's steps.
class Optimizer {
 public:
  struct Group {
    std::string_view name;
    double lr_factor;
    double weight_decay;
  };

  struct Slot {
    std::string name;
    std::shared_ptr<Parameter> parameter;
    std::size_t group;
    Floats exp_avg;
    Floats exp_avg_sq;
    std::int64_t updates = 0;
  };

  Optimizer(Backend& backend, const Parameters& parameters, const Settings& settings);

  std::vector<Slot>& slots() { return slots_; }
  const std::vector<Slot>& slots() const { return slots_; }
  // Those of the parameters that are trainable.
  Selection select(const Parameters& parameters) const;

  // The values that an update changes: the master copy if there is one, or else the parameter's own.
  const Floats& exact_weights(std::size_t slot) const;
  // With bf16 weights: makes the parameters' values the master copies, and rounds the parameters.
  void take_masters() const;

  // Counts one more update and copies its scalars to the backend. This half cannot be recorded.
  void stage(const Selection& selection);
  // Runs the update's operations, on the parameters' own gradients unless others are given. The gradients
  // are left as they were, unclipped.
  void update(const Selection& selection, const Shadows* gradients = nullptr) const;

  double lr = 0;  // of the next update; the schedule sets it
  std::array<Group, 3> groups;
  Shadows masters;  // with bf16 weights

 private:
  void round_from_master(std::size_t slot) const;

  Backend& backend_;
  Settings settings_;
  std::vector<Slot> slots_;
  // Indexed by place in the selection.
  Buffer<AdamWScalars> scalars_;
  Floats squares_;
  Floats gradient_scale_;
};

}  // namespace ckptcheck::reference
