#include "reference_impl/train/save.h"

#include "reference_impl/train/log.h"
#include "reference_impl/train/progress.h"

namespace ckptcheck::reference {

Checkpoint snapshot(const Training& training) {
  Checkpoint checkpoint;
  checkpoint.config = to_value(training.trunk->config());
  if (!training.optimizer.masters.empty()) checkpoint.config["dtype"] = "bfloat16";
  for (const auto& [name, parameter] : distinct(parameters_of(training.tasks)))
    checkpoint.weights[name] = live_tensor(*parameter);
  for (const Optimizer::Slot& slot : training.optimizer.slots()) {
    checkpoint.optimizer["exp_avg/" + slot.name] = live_tensor(slot.exp_avg, slot.parameter->shape);
    checkpoint.optimizer["exp_avg_sq/" + slot.name] = live_tensor(slot.exp_avg_sq, slot.parameter->shape);
    checkpoint.optimizer["step/" + slot.name] = Tensor::from_integers({}, {&slot.updates, 1});
  }
  checkpoint.masters = live_tree(training.optimizer.masters);
  checkpoint.ema = live_tree(training.ema.weights);
  if (training.settings.accumulate > 1) checkpoint.gradients = live_tree(training.accumulation.pending);

  Value::List written;
  for (const auto& task : training.tasks) written.push_back(task->get("written"));
  checkpoint.state = progress_of(training);
  checkpoint.state["step"] = training.step;
  checkpoint.state["data"]["fingerprint"] = training.loader.fingerprint();
  checkpoint.state["attributes"] = written;
  checkpoint.state["settings"] = to_value(training.settings);
  return checkpoint;
}

Checkpoint outgoing(Training& training, const Seams& seams) {
  const Unwrapped unwrapped(training.tasks, seams.unwrap);
  Checkpoint checkpoint = snapshot(training);
  seams.outgoing(checkpoint);
  return checkpoint;
}

std::future<void> write_in_background(const Checkpoint& live, const Write& write) {
  return std::async(std::launch::async, write, in_memory(live));
}

Write Saver::numbered() const {
  return [write = seams_.store, store = store_, step = training_.step](const Checkpoint& checkpoint) {
    write(checkpoint, store, step);
  };
}

void Saver::begin(const fs::path& folder, const Write& write) {
  finish_or_report();
  step_ = training_.step;
  folder_ = folder;
  const Checkpoint live = outgoing(training_, seams_);
  writing_ = in_background_ ? seams_.background(live, write) : std::async(std::launch::deferred, write, live);
}

void Saver::finish() {
  if (!writing_.valid()) return;
  std::exchange(writing_, {}).get();
  log_line("saved " + folder_.string());
}

void Saver::finish_or_report() {
  try {
    finish();
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "error: the save at step {} failed: {}\n", step_, printable(error.what()));
    all_worked_ = false;
  }
}

void Saver::save_periodic() {
  seams_.callback(Event::kBeforePeriodicSave, training_);
  begin(store_.folder_of(training_.step), numbered());
  if (!in_background_) finish_or_report();
}

void Saver::save_best() {
  const fs::path folder = store_.out / "best";
  begin(folder, [folder](const Checkpoint& checkpoint) { write_checkpoint(checkpoint, folder); });
  if (!in_background_) finish_or_report();
}

bool Saver::save_last() {
  seams_.callback(Event::kBeforeLastSave, training_);
  begin(store_.folder_of(training_.step), numbered());
  finish();
  return all_worked_;
}

}  // namespace ckptcheck::reference
