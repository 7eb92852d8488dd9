#pragma once

#include <set>

#include "harness/audit/history.h"
#include "harness/audit/names.h"
#include "harness/formats/checkpoint.h"
#include "harness/tree/parallel.h"

// What is kept of a checkpoint once its files are closed.
namespace ckptcheck::audit {

enum class Framework { kNone, kTrainer, kLightning, kAccelerate };

struct Facts {
  Snapshot snapshot;
  Framework framework = Framework::kNone;
  std::set<Component> components;
  bool has_layers = false;           // keys such as fc.weight, which no dataset has
  bool has_training_state = false;   // so it was saved to be resumed
  bool is_export_by_design = false;  // Trainer's save_only_model
  std::size_t weight_tensors = 0;
  std::uint64_t weight_elements = 0;
  std::string hyperparameters;                     // a hash of Lightning's
  Words best_checkpoints;                          // that it names
  std::vector<LoggedLoss> losses, learning_rates;  // Trainer's log_history
  // These need the tensors to be read.
  std::map<std::string, double> norms;  // weights, first_moment and second_moment
  std::set<std::string> non_finite;     // keys
};

// With a meter, it also reads every tensor once. It takes Trainer's log out of the tree.
Facts facts_of(Checkpoint& checkpoint, const Name& name, const Meter* meter);

}  // namespace ckptcheck::audit
