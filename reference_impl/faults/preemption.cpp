#include <csignal>

#include "reference_impl/faults/faults.h"

// Faults in how the trainer answers SIGTERM.
namespace ckptcheck::reference::faults {
namespace {

void signal_ignored(Seams& seams) {
  seams.listen = [] { std::signal(SIGTERM, SIG_IGN); };
}

// The handler is there for one signal only.
void second_signal_kills(Seams& seams) {
  seams.listen = [] { listen_for_preemption(static_cast<int>(SA_RESETHAND)); };
}

// The next step has drawn its dropout masks when the handler saves.
void handler_saves_half_a_step(Seams& seams) {
  on_event(seams, Event::kPreempted, [](Training& training) { ++training.rng.counter; });
}

void zero_on_signal(Seams& seams, Tree Checkpoint::* part) {
  seams.outgoing = [part](Checkpoint& checkpoint) {
    if (!is_preempted()) return;
    for (auto& [key, leaf] : checkpoint.*part) {
      auto& tensor = std::get<Tensor>(leaf);
      tensor = Tensor::zeros(tensor.dtype, tensor.shape);
    }
  };
}

void emergency_save_elsewhere(Seams& seams) {
  seams.store = [](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    is_preempted() ? write_checkpoint(checkpoint, store.out / "interrupted")
                   : store_checkpoint(checkpoint, store, step);
  };
}

// Shields each save by ignoring the signal, where it should block it.
void signal_lost_in_save(Seams& seams) {
  seams.store = [](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    std::signal(SIGTERM, SIG_IGN);
    store_checkpoint(checkpoint, store, step);
    listen_for_preemption();
  };
}

// A signal during the load has the fresh model saved under the step of the checkpoint.
void signal_in_load_saves_fresh_model(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    if (is_preempted()) incoming.checkpoint.weights = in_memory(fresh).weights;
  };
}

}  // namespace

Faults preemption_faults() {
  return {
      {"signal-ignored", signal_ignored},
      {"signal-not-handled", [](Seams& seams) { seams.listen = [] {}; }},
      {"second-signal-kills", second_signal_kills},
      {"handler-saves-half-a-step", handler_saves_half_a_step},
      {"signal-drops-open-window", [](Seams& seams) { zero_on_signal(seams, &Checkpoint::gradients); }},
      {"emergency-save-lacks-optimizer", [](Seams& seams) { zero_on_signal(seams, &Checkpoint::optimizer); }},
      {"emergency-save-elsewhere", emergency_save_elsewhere},
      {"signal-lost-in-save", signal_lost_in_save},
      {"signal-in-load-saves-fresh-model", signal_in_load_saves_fresh_model}};
}

}  // namespace ckptcheck::reference::faults
