#pragma once

#include <memory>
#include <vector>

#include "reference_impl/model/module.h"
#include "reference_impl/model/trunk.h"
#include "reference_impl/train/adamw.h"
#include "reference_impl/train/loader.h"

namespace ckptcheck::reference {

using Tasks = std::vector<std::shared_ptr<Module>>;

struct Seeds {
  std::int64_t init = 0;  // the weights
  std::int64_t run = 0;   // dropout and the order of the data
};

// What a step used. The pass holds its loss and logits until the next step or evaluation.
struct StepRecord {
  int task;
  Batch batch;
  RandomState random;
  double rate;
  const Pass* pass;
  Optimizer::Selection updated;
};

// Everything that affects the future of a run.
struct Training {
  Training(Backend& backend, const ModelConfig& config, Settings chosen, Data data, Seeds seeds);

  // Trains the task whose turn it is on the next batch.
  StepRecord advance();
  // Runs a task on the loader's probe batch, without dropout. No state changes.
  const Pass& evaluate(int task);

  Settings settings;
  Initializer initializer;
  std::shared_ptr<Trunk> trunk;
  Tasks tasks;
  Optimizer optimizer;
  Loader loader;
  RandomState random;
  std::int64_t schedule_position = 0;
  std::int64_t step = 0;  // finished updates
};

// The parameters of all tasks, with each name once.
Parameters parameters_of(const Tasks& tasks);

std::shared_ptr<Module> innermost(std::shared_ptr<Module> module);

// Puts each task's bare model in its wrapper's place, and the wrappers back however the scope ends.
class Unwrapped {
 public:
  explicit Unwrapped(Tasks& tasks);
  Unwrapped(const Unwrapped&) = delete;
  Unwrapped& operator=(const Unwrapped&) = delete;
  ~Unwrapped() { tasks_.swap(wrappers_); }

 private:
  Tasks& tasks_;
  Tasks wrappers_;
};

}  // namespace ckptcheck::reference
