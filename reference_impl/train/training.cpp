#include "reference_impl/train/training.h"

#include <cmath>
#include <set>

#include "reference_impl/model/llama.h"

namespace ckptcheck::reference {
namespace {

Tasks make_tasks(const std::shared_ptr<Trunk>& trunk, double dropout, Initializer& initializer) {
  Tasks tasks(trunk->config().tasks);
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    tasks[task] = std::make_shared<Llama>(trunk, task, dropout, initializer);
  }
  return tasks;
}

}  // namespace

Training::Training(Backend& backend, const ModelConfig& config, Settings chosen, Data data, Seeds seeds)
    : settings(std::move(chosen)),
      initializer(backend, seeds.init, config.init_deviation),
      trunk(std::make_shared<Trunk>(backend, config, initializer)),
      tasks(make_tasks(trunk, settings.dropout, initializer)),
      optimizer(backend, parameters_of(tasks), settings),
      accumulation(backend, parameters_of(tasks), settings),
      ema(parameters_of(tasks), settings.ema),
      loader(std::move(data), settings, config.tasks, seeds.run),
      rng{static_cast<std::uint64_t>(seeds.run), 0} {
  set_schedule(0);
  start_from_weights();
}

void Training::set_schedule(std::int64_t position) {
  schedule_position = position;
  optimizer.lr = settings.lr_at(position);
}

void Training::start_from_weights() const {
  optimizer.take_masters();
  ema.start_from(optimizer);
}

StepRecord Training::advance() {
  const auto task = static_cast<int>(step / settings.accumulate % std::ssize(tasks));
  Module& model = *tasks[task];
  StepRecord record{task,         loader.next(task), rng,
                    optimizer.lr, nullptr,           optimizer.select(model.parameters())};
  record.pass = &trunk->pass_for(record.batch);
  record.pass->stage(record.batch, rng, accumulation.loss_factor());

  if (accumulation.is_used()) {
    model.train(*record.pass, [&] { accumulation.add(optimizer, record.trained); });
  } else {
    // Nothing is decided between the backward pass and the update, so one recording can hold both.
    optimizer.stage(record.trained);
    model.train(*record.pass, [&] { optimizer.update(record.trained); });
  }
  ++rng.counter;
  if (++step % settings.accumulate != 0) return record;

  const bool updated = !accumulation.is_used() || accumulation.close(optimizer, record.trained);
  if (updated) ema.update(optimizer);
  set_schedule(schedule_position + 1);
  return record;
}

bool Training::track_best() {
  if (settings.eval_every == 0 || step % settings.eval_every != 0) return false;
  double loss = 0;
  for (int task = 0; task < std::ssize(tasks); ++task)
    loss += evaluate(task).loss.read().front() / static_cast<double>(tasks.size());
  const bool improved = std::isfinite(loss) && (!best.loss || loss < *best.loss);
  best = improved ? Best{loss, step, 0} : Best{best.loss, best.step, best.evaluations_since + 1};
  return improved;
}

const Pass& Training::evaluate(int task) {
  const Batch batch = loader.probe(task);
  const Pass& pass = trunk->pass_for(batch);
  pass.stage(batch, rng);
  tasks[task]->infer(pass);
  return pass;
}

Parameters parameters_of(const Tasks& tasks) {
  Parameters all;
  std::set<std::string> names;
  for (const auto& task : tasks) {
    for (NamedParameter& each : task->parameters()) {
      if (names.insert(each.name).second) all.push_back(std::move(each));
    }
  }
  return all;
}

std::shared_ptr<Module> innermost(std::shared_ptr<Module> module) {
  while (auto inner = module->inner()) module = std::move(inner);
  return module;
}

Unwrapped::Unwrapped(Tasks& tasks, const Unwrap& unwrap) : tasks_(tasks), wrappers_(tasks) {
  for (auto& task : tasks_) task = unwrap(task);
}

}  // namespace ckptcheck::reference
