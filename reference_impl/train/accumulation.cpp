#include "reference_impl/train/accumulation.h"

#include <algorithm>
#include <cmath>

namespace ckptcheck::reference {

void LossScaler::adjust(bool overflowed, std::int64_t interval) {
  good_updates = overflowed ? 0 : good_updates + 1;
  if (overflowed) scale = std::max(scale / 2, kSmallestLossScale);
  if (good_updates < interval) return;
  scale = std::min(scale * 2, kLargestLossScale);
  good_updates = 0;
}

Accumulation::Accumulation(Backend& backend, const Parameters& parameters, const Settings& settings)
    : pending(make_shadows(settings.accumulate > 1 || settings.loss_scale > 0, parameters)),
      scaler{settings.loss_scale > 0 ? settings.loss_scale : 1},
      backend_(backend),
      settings_(settings),
      squares_(backend, std::vector<float>(parameters.size())) {}

float Accumulation::loss_factor() const {
  return static_cast<float>(scaler.scale / static_cast<double>(settings_.accumulate));
}

void Accumulation::add(const Optimizer& optimizer, const Selection& selection) const {
  for (const std::size_t slot : selection) {
    const Floats& gradient = optimizer.slots()[slot].parameter->gradient;
    if (settings_.loss_scale > 0)
      backend_.run(Round{gradient.get(), gradient.get(), gradient.count(), Narrow::kFloat16});
    float* sum = pending[slot].values.get();
    backend_.run(Add{sum, gradient.get(), sum, gradient.count()});
  }
}

bool Accumulation::has_overflowed(const Selection& selection) const {
  for (const std::size_t slot : selection) {
    const Floats& sum = pending[slot].values;
    backend_.run(SumSquares{sum.get(), squares_.get() + slot, sum.count()});
  }
  const std::vector<float> squares = squares_.read();
  return std::any_of(selection.begin(), selection.end(),
                     [&](std::size_t slot) { return !std::isfinite(squares[slot]); });
}

bool Accumulation::close(Optimizer& optimizer, const Selection& selection) {
  bool overflowed = false;
  if (settings_.loss_scale > 0) {
    overflowed = has_overflowed(selection);
    for (const std::size_t slot : selection) {
      const Floats& sum = pending[slot].values;
      backend_.run(Scale{sum.get(), sum.get(), sum.count(), static_cast<float>(1 / scaler.scale)});
    }
    scaler.adjust(overflowed, settings_.scale_interval);
  }
  if (!overflowed) {
    optimizer.stage(selection);
    optimizer.update(selection, &pending);
  }
  for (const std::size_t slot : selection)
    backend_.run(Zero{pending[slot].values.get(), pending[slot].values.count()});
  return !overflowed;
}

}  // namespace ckptcheck::reference
