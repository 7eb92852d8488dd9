#include "reference_impl/faults/faults.h"

// Faults in the optimizer, the loss scaler and the pending gradients.
namespace ckptcheck::reference::faults {
namespace {

void zero(Leaf& leaf) {
  auto& tensor = std::get<Tensor>(leaf);
  tensor = Tensor::zeros(tensor.dtype, tensor.shape);
}

// Saves the moments of a newly built optimizer instead of the one that trained.
void state_dropped(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) {
    for (auto& [key, leaf] : checkpoint.optimizer) {
      if (key.starts_with("exp_avg")) zero(leaf);
    }
  };
}

// Walks over what the new optimizer holds. That is its counters: the moments come with its first update.
void lazy_state_skipped(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    Tree restored = fresh.optimizer;
    for (const auto& [key, leaf] : incoming.checkpoint.optimizer) {
      if (key.starts_with("step/")) restored[key] = leaf;
    }
    incoming.checkpoint.optimizer = restored;
  };
}

// Matches state to parameters by position, and the resumed process lists the MLP's two inputs the other way.
void param_order(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& /*fresh*/) {
    incoming.checkpoint.optimizer = renamed(incoming.checkpoint.optimizer, [](std::string key) {
      if (const auto at = key.find(".gate_"); at != std::string::npos) return key.replace(at, 6, ".up_");
      if (const auto at = key.find(".up_"); at != std::string::npos) return key.replace(at, 4, ".gate_");
      return key;
    });
  };
}

// Gives the first group the settings of the last, and the other way round.
void group_order(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    auto& groups = training.optimizer.groups;
    std::swap(groups.front().lr_factor, groups.back().lr_factor);
    std::swap(groups.front().weight_decay, groups.back().weight_decay);
  });
}

void state_cast(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    for (const Optimizer::Slot& slot : training.optimizer.slots()) {
      if (slot.parameter->dtype != DType::kBF16) continue;
      for (const Floats* moment : {&slot.exp_avg, &slot.exp_avg_sq})
        moment->backend().run(Round{moment->get(), moment->get(), moment->count(), Narrow::kBFloat16});
    }
  });
}

void partial_grads_lost(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) {
    for (auto& [key, leaf] : checkpoint.gradients) zero(leaf);
  };
}

}  // namespace

Faults optimizer_faults() {
  return {{"optimizer-state-dropped", state_dropped},
          {"optimizer-lazy-state-skipped", lazy_state_skipped},
          {"optimizer-param-order", param_order},
          {"optimizer-group-order", group_order},
          {"optimizer-state-cast", state_cast},
          {"scaler-state-lost", [](Seams& seams) { not_restored(seams, "scaler"); }},
          {"scaler-growth-lost", [](Seams& seams) { not_restored(seams, "scaler", "good_updates"); }},
          {"accum-partial-grads-lost", partial_grads_lost}};
}

}  // namespace ckptcheck::reference::faults
