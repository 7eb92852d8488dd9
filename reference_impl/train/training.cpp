#include "reference_impl/train/training.h"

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
      loader(std::move(data), settings, config.tasks, seeds.run),
      random{static_cast<std::uint64_t>(seeds.run), 0} {}

StepRecord Training::advance() {
  const auto task = static_cast<int>(step % std::ssize(tasks));
  Module& model = *tasks[task];
  StepRecord record{task,    loader.next(task),
                    random,  settings.rate_at(schedule_position),
                    nullptr, optimizer.select(model.parameters())};
  record.pass = &trunk->pass_for(record.batch);
  record.pass->stage(record.batch, random);
  optimizer.stage(record.updated, record.rate);

  model.train(*record.pass, [&] { optimizer.update(record.updated); });

  ++random.counter;
  ++schedule_position;
  ++step;
  return record;
}

const Pass& Training::evaluate(int task) {
  const Batch batch = loader.probe(task);
  const Pass& pass = trunk->pass_for(batch);
  pass.stage(batch, random);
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

Unwrapped::Unwrapped(Tasks& tasks) : tasks_(tasks), wrappers_(tasks) {
  for (auto& task : tasks_) task = innermost(task);
}

}  // namespace ckptcheck::reference
