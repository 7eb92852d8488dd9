#include "reference_impl/faults/faults.h"

// Saves that change the run.
namespace ckptcheck::reference::faults {
namespace {

void on_every_save(Seams& seams, const std::function<void(Training&)>& action) {
  on_event(seams, Event::kBeforePeriodicSave, action);
  on_event(seams, Event::kBeforeLastSave, action);
}

// Puts the EMA into the model in order to save it, and leaves it there.
void save_mutates_weights(Seams& seams) {
  on_every_save(seams, [](Training& training) {
    for (std::size_t slot = 0; slot < training.ema.weights.size(); ++slot)
      training.optimizer.exact_weights(slot).write(training.ema.weights[slot].values.read());
  });
}

// Turns the norms' gradients off, as an export would, and not on again.
void save_freezes_params(Seams& seams) {
  on_event(seams, Event::kBeforePeriodicSave, [](Training& training) {
    for (const Optimizer::Slot& slot : training.optimizer.slots()) {
      if (slot.parameter->shape.size() == 1) slot.parameter->trainable = false;
    }
    // A compiler notices that by itself, and records again.
    for (auto module : training.tasks) {
      for (; module->inner(); module = module->inner()) {
        if (module->get("type_name") == "Compiled") module->call("reset", {});
      }
    }
  });
}

// Makes sure that the optimizer has its state, by an update with no gradient at a learning rate of 0.
void dummy_step_side_effect(Seams& seams) {
  on_every_save(seams, [](Training& training) {
    Optimizer& optimizer = training.optimizer;
    const Parameters parameters = parameters_of({innermost(training.tasks.front())});
    const Selection selection = optimizer.select(parameters);
    for (const std::size_t slot : selection) {
      const Floats& gradient = optimizer.slots()[slot].parameter->gradient;
      gradient.backend().run(Zero{gradient.get(), gradient.count()});
    }
    const double lr = std::exchange(optimizer.lr, 0);
    optimizer.stage(selection);
    optimizer.update(selection);
    optimizer.lr = lr;
  });
}

}  // namespace

Faults side_effect_faults() {
  return {{"save-mutates-weights", save_mutates_weights},
          {"save-freezes-params", save_freezes_params},
          {"dummy-step-side-effect", dummy_step_side_effect}};
}

}  // namespace ckptcheck::reference::faults
