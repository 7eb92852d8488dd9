#include "reference_impl/train/save.h"

namespace ckptcheck::reference {

Checkpoint snapshot(const Training& training) {
  Checkpoint checkpoint;
  checkpoint.config = to_value(training.trunk->config());
  for (const auto& [name, parameter] : distinct(parameters_of(training.tasks))) {
    checkpoint.weights[name] = live_tensor(parameter->value, parameter->shape);
  }
  for (const Optimizer::Slot& slot : training.optimizer.slots()) {
    checkpoint.optimizer["exp_avg/" + slot.name] = live_tensor(slot.exp_avg, slot.parameter->shape);
    checkpoint.optimizer["exp_avg_sq/" + slot.name] = live_tensor(slot.exp_avg_sq, slot.parameter->shape);
    checkpoint.optimizer["step/" + slot.name] = Tensor::from_integers({}, {&slot.updates, 1});
  }
  Value::List written;
  for (const auto& task : training.tasks) written.push_back(task->get("written"));
  const Loader::Position& position = training.loader.position();
  checkpoint.state = Value::Table{
      {"step", training.step},
      {"schedule", Value::Table{{"position", training.schedule_position}}},
      {"rng", Value::Table{{"seed", training.random.seed}, {"counter", training.random.counter}}},
      {"data", Value::Table{{"seed", position.seed},
                            {"epoch", position.epoch},
                            {"cursor", position.cursor},
                            {"fingerprint", training.loader.fingerprint()}}},
      {"attributes", written},
      {"settings", to_value(training.settings)}};
  return checkpoint;
}

void save(Training& training, const fs::path& folder, const Seams& seams) {
  const Unwrapped unwrapped(training.tasks);
  Checkpoint checkpoint = snapshot(training);
  seams.outgoing(checkpoint);
  write_checkpoint(checkpoint, folder);
}

}  // namespace ckptcheck::reference
