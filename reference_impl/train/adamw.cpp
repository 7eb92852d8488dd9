#include "reference_impl/train/adamw.h"

#include <cmath>
#include <set>

namespace ckptcheck::reference {
namespace {

std::size_t group_of(const NamedParameter& each) {
  if (each.parameter->shape.size() == 1) return 2;
  return each.name.starts_with("model.layers.") ? 1 : 0;
}

}  // namespace

Optimizer::Optimizer(Backend& backend, const Parameters& parameters, const Settings& settings)
    : groups{{{"embeddings", settings.embedding_lr_factor, settings.weight_decay},
              {"matrices", 1, settings.weight_decay},
              {"norms", 1, settings.weight_decay * settings.norm_decay_factor}}},
      masters(make_shadows(settings.precision == "bf16", parameters)),
      backend_(backend),
      settings_(settings),
      scalars_(backend, std::ssize(parameters)),
      squares_(backend, std::ssize(parameters)),
      gradient_scale_(backend, std::vector{1.0F}) {
  for (const NamedParameter& each : trainable(parameters)) {
    const std::int64_t count = each.parameter->value.count();
    const Slot& slot = slots_.emplace_back(
        Slot{each.name, each.parameter, group_of(each), {backend, count}, {backend, count}});
    backend.run(Zero{slot.exp_avg.get(), count});
    backend.run(Zero{slot.exp_avg_sq.get(), count});
  }
}

Selection Optimizer::select(const Parameters& parameters) const {
  std::set<const Parameter*> wanted;
  for (const NamedParameter& each : trainable(parameters)) wanted.insert(each.parameter.get());
  Selection selection;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (wanted.contains(slots_[i].parameter.get())) selection.push_back(i);
  }
  return selection;
}

const Floats& Optimizer::exact_weights(std::size_t slot) const {
  return masters.empty() ? slots_[slot].parameter->value : masters[slot].values;
}

void Optimizer::round_from_master(std::size_t slot) const {
  const Floats& master = masters[slot].values;
  backend_.run(Round{master.get(), slots_[slot].parameter->value.get(), master.count(), Narrow::kBFloat16});
}

void Optimizer::take_masters() const {
  for (std::size_t slot = 0; slot < masters.size(); ++slot) {
    Parameter& parameter = *slots_[slot].parameter;
    backend_.run(Scale{parameter.value.get(), masters[slot].values.get(), parameter.value.count(), 1});
    round_from_master(slot);
    parameter.dtype = DType::kBF16;
  }
}

void Optimizer::stage(const Selection& selection) {
  std::vector<AdamWScalars> scalars;
  for (const std::size_t index : selection) {
    const Group& group = groups.at(slots_[index].group);
    const double group_lr = lr * group.lr_factor;
    const auto updates = static_cast<double>(++slots_[index].updates);
    scalars.push_back({static_cast<float>(1 - group_lr * group.weight_decay),
                       static_cast<float>(group_lr / (1 - std::pow(settings_.beta1, updates))),
                       static_cast<float>(std::sqrt(1 - std::pow(settings_.beta2, updates)))});
  }
  scalars_.write(scalars);
}

void Optimizer::update(const Selection& selection, const Shadows* gradients) const {
  const auto gradient_of = [&](std::size_t slot) -> const Floats& {
    return gradients != nullptr ? (*gradients)[slot].values : slots_[slot].parameter->gradient;
  };
  if (settings_.clip > 0) {
    for (std::size_t i = 0; i < selection.size(); ++i) {
      const Floats& gradient = gradient_of(selection[i]);
      backend_.run(SumSquares{gradient.get(), squares_.get() + i, gradient.count()});
    }
    backend_.run(ClipScale{squares_.get(), gradient_scale_.get(), static_cast<int>(selection.size()),
                           static_cast<float>(settings_.clip)});
  }
  for (std::size_t i = 0; i < selection.size(); ++i) {
    const Slot& slot = slots_[selection[i]];
    backend_.run(AdamW{exact_weights(selection[i]).get(), gradient_of(selection[i]).get(), slot.exp_avg.get(),
                       slot.exp_avg_sq.get(), slot.exp_avg.count(), scalars_.get() + i, gradient_scale_.get(),
                       static_cast<float>(1 - settings_.beta1), static_cast<float>(1 - settings_.beta2),
                       static_cast<float>(settings_.eps)});
    if (!masters.empty()) round_from_master(selection[i]);
  }
}

}  // namespace ckptcheck::reference
