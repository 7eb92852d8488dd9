#include "reference_impl/train/load.h"

#include <set>

#include "harness/formats/hash.h"
#include "reference_impl/model/llama.h"
#include "reference_impl/train/progress.h"
#include "reference_impl/train/save.h"

namespace ckptcheck::reference {
namespace {

// Validation gathers the changes; none is made until all have been gathered.
struct Changes {
  std::vector<Copy> copies;
  std::vector<std::function<void()>> afterwards;
};

LoadReport match_keys(const Parameters& parameters, const Tree& weights) {
  std::map<const Parameter*, std::string> source_of;
  std::set<std::string> names;
  for (const auto& [name, parameter] : parameters) {
    names.insert(name);
    if (weights.contains(name)) source_of.emplace(parameter.get(), name);
  }
  LoadReport report;
  for (const auto& [name, parameter] : parameters) {
    report.target_keys.push_back(name);
    if (weights.contains(name)) {
      report.loaded.push_back(name);
    } else if (const auto source = source_of.find(parameter.get()); source != source_of.end()) {
      report.aliases[name] = source->second;
    } else {
      report.missing.push_back(name);
    }
  }
  for (const auto& [key, leaf] : weights) {
    if (!names.contains(key)) report.unexpected.push_back(key);
  }
  return report;
}

void require_all_keys(const fs::path& file, const Words& missing, const Words& unexpected) {
  Words faults;
  if (!missing.empty()) faults.push_back("missing " + join_some(missing));
  if (!unexpected.empty()) faults.push_back("unexpected " + join_some(unexpected));
  if (!faults.empty())
    throw Error("{}: the keys do not match the model: {}", file.string(), join(faults, "; "));
}

void require_fit(const fs::path& file, const std::string& key, const Tensor& found, const Tensor& live,
                 bool may_cast) {
  const bool castable =
      may_cast && is_floating(found.dtype) && parts_of(found.dtype) == 1 && !is_packed(found.dtype);
  if (found.shape == live.shape && (found.dtype == live.dtype || castable)) return;
  throw Error("{}: {}: is {}, but the model needs {}", file.string(), key, found.show(), live.show());
}

void plan_weights(const Parameters& parameters, const Checkpoint& checkpoint, LoadScope scope,
                  Changes& changes) {
  const fs::path file = checkpoint.folder / kWeightsFile;
  std::map<const Parameter*, std::string> planned;
  for (const NamedParameter& each : parameters) {
    if (!checkpoint.weights.contains(each.name)) continue;
    const auto& tensor = std::get<Tensor>(checkpoint.weights.at(each.name));
    const Parameter& parameter = *each.parameter;
    require_fit(file, each.name, tensor, live_tensor(parameter), scope == LoadScope::kWeights);
    const auto [first, is_first] = planned.emplace(&parameter, each.name);
    if (is_first) {
      changes.copies.push_back({tensor, &parameter.value});
    } else if (hash_of(tensor) != hash_of(std::get<Tensor>(checkpoint.weights.at(first->second)))) {
      throw Error("{}: {} and {} differ, but the model ties them; load it with --untied", file.string(),
                  first->second, each.name);
    }
  }
}

void require_same_layout(const fs::path& file, const Tree& saved, const Tree& live) {
  Words missing;
  Words unexpected;
  for (const auto& [key, leaf] : live) {
    if (!saved.contains(key)) missing.push_back(key);
  }
  for (const auto& [key, leaf] : saved) {
    if (live.contains(key)) {
      require_fit(file, key, std::get<Tensor>(leaf), std::get<Tensor>(live.at(key)), false);
    } else {
      unexpected.push_back(key);
    }
  }
  require_all_keys(file, missing, unexpected);
}

void plan_shadows(const Shadows& shadows, const fs::path& file, const Tree& saved, Changes& changes) {
  require_same_layout(file, saved, live_tree(shadows));
  for (const Shadow& each : shadows)
    changes.copies.push_back({std::get<Tensor>(saved.at(each.name)), &each.values});
}

void plan_optimizer(Optimizer& optimizer, const Checkpoint& checkpoint, const Tree& live, Changes& changes) {
  const fs::path file = checkpoint.folder / kOptimizerFile;
  require_same_layout(file, checkpoint.optimizer, live);
  for (Optimizer::Slot& slot : optimizer.slots()) {
    const auto part = [&](const std::string& kind) {
      return std::get<Tensor>(checkpoint.optimizer.at(kind + slot.name));
    };
    const double updates = part("step/").numbers().front();
    if (updates < 0 || updates > kMostSteps) {
      throw Error("{}: step/{}: {} is not a count of updates", file.string(), slot.name, updates);
    }
    changes.copies.push_back({part("exp_avg/"), &slot.exp_avg});
    changes.copies.push_back({part("exp_avg_sq/"), &slot.exp_avg_sq});
    changes.afterwards.emplace_back([&slot, updates] { slot.updates = static_cast<std::int64_t>(updates); });
  }
}

void plan_attributes(const Tasks& tasks, const Node& saved, Changes& changes) {
  const std::vector<Node> each_task = saved.items();
  if (each_task.size() != tasks.size())
    saved.fail(fmt::format("expected one table for each of {} tasks", tasks.size()));
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    for (const Node& write : each_task[task].fields()) {
      Llama::validate_write(write.key(), write);
      changes.afterwards.emplace_back(
          [model = tasks[task], write] { model->set(write.key(), write.value()); });
    }
  }
}

}  // namespace

void load(Training& training, Incoming incoming, LoadScope scope, const Seams& seams,
          const std::function<void(const LoadReport&)>& report) {
  const Unwrapped unwrapped(training.tasks, seams.unwrap);
  const Checkpoint fresh = snapshot(training);
  seams.incoming(incoming, fresh);
  const Checkpoint& checkpoint = incoming.checkpoint;

  const Parameters parameters = parameters_of(training.tasks);
  const LoadReport keys = match_keys(parameters, checkpoint.weights);
  report(keys);
  if (incoming.strict) require_all_keys(checkpoint.folder / kWeightsFile, keys.missing, keys.unexpected);

  Changes changes;
  plan_weights(parameters, checkpoint, scope, changes);
  if (scope == LoadScope::kEverything) {
    plan_optimizer(training.optimizer, checkpoint, fresh.optimizer, changes);
    const fs::path& folder = checkpoint.folder;
    plan_shadows(training.optimizer.masters, folder / kMastersFile, checkpoint.masters, changes);
    plan_shadows(training.ema.weights, folder / kEmaFile, checkpoint.ema, changes);
    if (training.settings.accumulate > 1)
      plan_shadows(training.accumulation.pending, folder / kGradientsFile, checkpoint.gradients, changes);
    changes.afterwards.push_back(plan_progress(training, checkpoint.state_node()));
    plan_attributes(training.tasks, checkpoint.state_node().at("attributes"), changes);
  } else {
    changes.afterwards.emplace_back([&] { training.start_from_weights(); });
  }
  copy_tensors(changes.copies);
  for (const auto& change : changes.afterwards) change();
}

}  // namespace ckptcheck::reference
