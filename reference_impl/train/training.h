#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "reference_impl/model/module.h"
#include "reference_impl/model/trunk.h"
#include "reference_impl/train/accumulation.h"
#include "reference_impl/train/ema.h"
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
  RngState rng;
  double lr;
  const Pass* pass;
  Selection trained;
};

// The lowest evaluation loss so far.
struct Best {
  std::optional<double> loss;
  std::int64_t step = 0;
  std::int64_t evaluations_since = 0;
};

// Everything that affects the future of a run.
struct Training {
  Training(Backend& backend, const ModelConfig& config, Settings chosen, Data data, Seeds seeds);

  // Trains the task whose turn it is on the next batch, and updates the weights if that ends an accumulation
  // window.
  StepRecord advance();
  // Runs a task on the loader's probe batch, without dropout. No state changes.
  const Pass& evaluate(int task);
  // Evaluates if that is due after this step. Returns whether the loss is the lowest so far.
  bool track_best();

  // Moves the schedule, and gives the optimizer its learning rate there.
  void set_schedule(std::int64_t position);
  // Derives the master copies and the EMA from the parameters, as at the start of a run.
  void start_from_weights() const;

  Settings settings;
  Initializer initializer;
  std::shared_ptr<Trunk> trunk;
  Tasks tasks;
  Optimizer optimizer;
  Accumulation accumulation;
  Ema ema;
  Loader loader;
  RngState rng;
  Best best;
  std::int64_t schedule_position = 0;  // finished accumulation windows
  std::int64_t step = 0;               // finished batches
};

// The parameters of all tasks, with each name once.
Parameters parameters_of(const Tasks& tasks);

using Unwrap = std::function<std::shared_ptr<Module>(std::shared_ptr<Module>)>;

std::shared_ptr<Module> innermost(std::shared_ptr<Module> module);

// Puts each task's bare model in its wrapper's place, and the wrappers back however the scope ends.
class Unwrapped {
 public:
  explicit Unwrapped(Tasks& tasks, const Unwrap& unwrap = innermost);
  Unwrapped(const Unwrapped&) = delete;
  Unwrapped& operator=(const Unwrapped&) = delete;
  ~Unwrapped() { tasks_.swap(wrappers_); }

 private:
  Tasks& tasks_;
  Tasks wrappers_;
};

}  // namespace ckptcheck::reference
