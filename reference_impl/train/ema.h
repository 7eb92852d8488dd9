#pragma once

#include "reference_impl/train/adamw.h"

namespace ckptcheck::reference {

// An exponential moving average of the weights. Its decay warms up as (1 + updates) / (10 + updates), so the
// counter is state too. With a decay of 0 it holds nothing.
class Ema {
 public:
  Ema(const Parameters& parameters, double decay)
      : weights(make_shadows(decay > 0, parameters)), decay_(decay) {}

  bool is_used() const { return !weights.empty(); }
  void start_from(const Optimizer& optimizer) const;
  void update(const Optimizer& optimizer);

  Shadows weights;
  std::int64_t updates = 0;

 private:
  double decay_;
};

}  // namespace ckptcheck::reference
