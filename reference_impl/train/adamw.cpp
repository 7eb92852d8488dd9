#include "reference_impl/train/adamw.h"

#include <cmath>
#include <set>

namespace ckptcheck::reference {

Optimizer::Optimizer(Backend& backend, const Parameters& parameters, const Settings& settings)
    : backend_(backend),
      settings_(settings),
      scalars_(backend, std::ssize(parameters)),
      squares_(backend, std::ssize(parameters)),
      gradient_scale_(backend, std::vector{1.0F}) {
  for (const auto& [name, parameter] : distinct(parameters)) {
    const std::int64_t count = parameter->value.count();
    const Slot& slot = slots_.emplace_back(Slot{name, parameter, {backend, count}, {backend, count}});
    backend.run(Zero{slot.exp_avg.get(), count});
    backend.run(Zero{slot.exp_avg_sq.get(), count});
  }
}

Optimizer::Selection Optimizer::select(const Parameters& parameters) const {
  std::set<const Parameter*> wanted;
  for (const NamedParameter& each : parameters) wanted.insert(each.parameter.get());
  Selection selection;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (wanted.contains(slots_[i].parameter.get())) selection.push_back(i);
  }
  return selection;
}

void Optimizer::stage(const Selection& selection, double rate) {
  std::vector<AdamWScalars> scalars;
  for (const std::size_t index : selection) {
    const auto updates = static_cast<double>(++slots_[index].updates);
    scalars.push_back({static_cast<float>(1 - rate * settings_.weight_decay),
                       static_cast<float>(rate / (1 - std::pow(settings_.beta1, updates))),
                       static_cast<float>(std::sqrt(1 - std::pow(settings_.beta2, updates)))});
  }
  scalars_.write(scalars);
}

void Optimizer::update(const Selection& selection) const {
  if (settings_.clip > 0) {
    for (std::size_t i = 0; i < selection.size(); ++i) {
      const Floats& gradient = slots_[selection[i]].parameter->gradient;
      backend_.run(SumSquares{gradient.get(), squares_.get() + i, gradient.count()});
    }
    backend_.run(ClipScale{squares_.get(), gradient_scale_.get(), static_cast<int>(selection.size()),
                           static_cast<float>(settings_.clip)});
  }
  for (std::size_t i = 0; i < selection.size(); ++i) {
    const Slot& slot = slots_[selection[i]];
    backend_.run(AdamW{slot.parameter->value.get(), slot.parameter->gradient.get(), slot.exp_avg.get(),
                       slot.exp_avg_sq.get(), slot.exp_avg.count(), scalars_.get() + i, gradient_scale_.get(),
                       static_cast<float>(1 - settings_.beta1), static_cast<float>(1 - settings_.beta2),
                       static_cast<float>(settings_.eps)});
  }
}

}  // namespace ckptcheck::reference
