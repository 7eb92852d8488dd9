#include "reference_impl/train/ema.h"

#include <algorithm>

namespace ckptcheck::reference {

void Ema::start_from(const Optimizer& optimizer) const {
  for (std::size_t slot = 0; slot < weights.size(); ++slot) {
    const Floats& live = optimizer.exact_weights(slot);
    live.backend().run(Scale{live.get(), weights[slot].values.get(), live.count(), 1});
  }
}

void Ema::update(const Optimizer& optimizer) {
  if (!is_used()) return;
  const auto count = static_cast<double>(++updates);
  const auto share = static_cast<float>(1 - std::min(decay_, (1 + count) / (10 + count)));
  for (std::size_t slot = 0; slot < weights.size(); ++slot) {
    const Floats& live = optimizer.exact_weights(slot);
    live.backend().run(Blend{weights[slot].values.get(), live.get(), live.count(), share});
  }
}

}  // namespace ckptcheck::reference
