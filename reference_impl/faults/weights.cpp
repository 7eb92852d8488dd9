#include "reference_impl/faults/faults.h"

// Faults in the model's state: its keys, its master copies and its EMA.
namespace ckptcheck::reference::faults {
namespace {

// Applies an outdated rename to the MLP's keys, and loads leniently so that nobody notices.
void nonstrict_load_drops_keys(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& /*fresh*/) {
    incoming.checkpoint.weights = renamed(incoming.checkpoint.weights, [](std::string key) {
      constexpr std::string_view kName = ".mlp.";
      const auto at = key.find(kName);
      return at != std::string::npos ? key.replace(at, kName.size(), ".feed_forward.") : key;
    });
    incoming.strict = false;
  };
}

// Saves what the optimizer trains, and loads leniently if the model has more.
void buffer_not_saved(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) {
    std::erase_if(checkpoint.weights,
                  [&](const auto& entry) { return !checkpoint.optimizer.contains("step/" + entry.first); });
  };
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    if (fresh.config_node().flag_at("running_mean")) incoming.strict = false;
  };
}

// Leaves the head out because the architecture ties it by default, although this model does not.
void tied_key_presence_wrong(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) { checkpoint.weights.erase("lm_head.weight"); };
}

// Rebuilds the master copies from the rounded weights.
void master_weights_not_saved(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) { training.optimizer.take_masters(); });
}

void master_weights_stale(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    incoming.checkpoint.masters = fresh.masters;
  };
}

// Saves from inside the evaluation, while the EMA stands in for the weights.
void ema_saved_as_raw(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) {
    Tree& exact = checkpoint.masters.empty() ? checkpoint.weights : checkpoint.masters;
    for (const auto& [key, leaf] : checkpoint.ema) exact[key] = leaf;
  };
}

// Writes the EMA's file, and never reads it.
void component_never_loaded(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) { incoming.checkpoint.ema = fresh.ema; };
}

}  // namespace

Faults weight_faults() {
  return {{"nonstrict-load-drops-keys", nonstrict_load_drops_keys},
          {"buffer-not-saved", buffer_not_saved},
          {"tied-key-presence-wrong", tied_key_presence_wrong},
          {"master-weights-not-saved", master_weights_not_saved},
          {"master-weights-stale", master_weights_stale},
          {"ema-state-reset", [](Seams& seams) { not_restored(seams, "ema", "updates"); }},
          {"ema-saved-as-raw", ema_saved_as_raw},
          {"component-never-loaded", component_never_loaded}};
}

}  // namespace ckptcheck::reference::faults
