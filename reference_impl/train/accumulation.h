#pragma once

#include "reference_impl/train/adamw.h"

namespace ckptcheck::reference {

// PyTorch's GradScaler: the scale halves on an overflow, and doubles after `interval` updates without one.
struct LossScaler {
  double scale = 1;
  std::int64_t good_updates = 0;

  void adjust(bool overflowed, std::int64_t interval);
};

// The gradients on their way to an update, where that needs several batches or a loss scale.
class Accumulation {
 public:
  Accumulation(Backend& backend, const Parameters& parameters, const Settings& settings);

  // If not, each batch's gradients go straight into an update.
  bool is_used() const { return !pending.empty(); }
  // What multiplies a batch's loss before the backward pass.
  float loss_factor() const;

  // Adds the parameters' gradients to the pending ones. It only runs operations, so it can be recorded.
  void add(const Optimizer& optimizer, const Selection& selection) const;
  // Makes the update and clears the pending gradients. Returns false if an overflow cancelled the update.
  bool close(Optimizer& optimizer, const Selection& selection);

  Shadows pending;
  LossScaler scaler;

 private:
  bool has_overflowed(const Selection& selection) const;

  Backend& backend_;
  Settings settings_;
  Floats squares_;
};

}  // namespace ckptcheck::reference
