#include "harness/audit/facts.h"

#include <algorithm>
#include <cmath>

#include "harness/audit/keys.h"
#include "harness/audit/scan.h"
#include "harness/compare/jax_components.h"
#include "harness/formats/hash.h"
#include "harness/formats/model_files.h"
#include "harness/inspect/inventory.h"
#include "harness/inspect/survey.h"
#include "harness/record/contents.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

using enum Component;

// It can have more keys than all the rest.
void take_trainers_log(Tree& tree, Facts& facts) {
  const std::string log = "trainer_state.json/log_history/";
  for (std::size_t index = 0;; ++index) {
    const std::string row = fmt::format("{}{}/", log, index);
    if (const auto next = tree.lower_bound(row); next == tree.end() || !next->first.starts_with(row)) break;
    const Value* step = find_value(tree, row + "step");
    if (step == nullptr || step->as<std::int64_t>() == nullptr) continue;
    for (const auto& [column, rows] :
         {std::pair{"loss", &facts.losses}, {"learning_rate", &facts.learning_rates}}) {
      if (const Value* value = find_value(tree, row + column); value != nullptr && value->is_number())
        rows->push_back({*step->as<std::int64_t>(), value->number()});
    }
  }
  tree.erase(tree.lower_bound(log), tree.lower_bound("trainer_state.json/log_history0"));
}

Framework framework_of(const Checkpoint& checkpoint) {
  if (checkpoint.tree.contains("pytorch-lightning_version")) return Framework::kLightning;
  if (checkpoint.tree.contains("trainer_state.json/global_step") &&
      checkpoint.tree.contains("trainer_state.json/total_flos"))
    return Framework::kTrainer;
  const bool is_accelerates = std::ranges::any_of(checkpoint.files, [](const CheckpointFile& file) {
    return glob_matches("random_states_*.pkl", file.name);
  });
  return is_accelerates ? Framework::kAccelerate : Framework::kNone;
}

std::vector<Key> keys_in(const Checkpoint& checkpoint, const Name& name) {
  std::map<std::string_view, std::string> files;
  for (const CheckpointFile& file : checkpoint.files) {
    if (checkpoint.is_folder) files[file.name] = without_numbers_of(name, file.name);
  }
  std::vector<Key> keys;
  keys.reserve(checkpoint.tree.size());
  auto labels = labels_of(checkpoint.tree);
  for (const auto& [text, leaf] : checkpoint.tree) {
    Label& label = labels.at(text);
    Key& key = keys.emplace_back(Key{text, text, &leaf, label.component, std::move(label.generator)});
    for (std::size_t end = text.find('/'); end != std::string::npos; end = text.find('/', end + 1)) {
      const auto file = files.find(key.text.substr(0, end));
      if (file == files.end()) continue;
      key.stable = file->second + text.substr(end);
      break;
    }
  }
  return keys;
}

const Tensor* weight_in(const Key& key) {
  const auto* tensor = std::get_if<Tensor>(key.leaf);
  const bool is_weight = tensor != nullptr && key.component == kWeights && !tensor->opaque &&
                         !tensor->shape.empty() &&
                         !any_glob_matches({"*loss*", "*history*", "*metric*", "callbacks/*"},
                                           key.text.substr(file_of(key.text).size()));
  return is_weight ? tensor : nullptr;
}

// The survey falls back on the optimizer's count, which is what the step is to be held against.
std::optional<std::int64_t> saved_step(const Checkpoint& checkpoint, const Survey& survey) {
  const auto leaf = checkpoint.tree.find(survey.step_key);
  const bool is_the_runs = leaf == checkpoint.tree.end() ||
                           component_in(checkpoint, leaf->first, leaf->second) == kStep ||
                           survey.step_key.ends_with("global_step");
  return is_the_runs ? survey.step : std::nullopt;
}

void apply_framework(const Tree& tree, Facts& facts) {
  Snapshot& snapshot = facts.snapshot;
  const auto is_set = [&](const char* name) {
    const Value* value = find_value(tree, join_key("training_args.bin", name));
    return value != nullptr && *value == Value(true);
  };
  if (facts.framework == Framework::kTrainer) {
    facts.is_export_by_design = is_set("save_only_model");
    snapshot.has_derived_epoch = true;
    if (is_set("fp16") && !snapshot.scaler) snapshot.scaler.emplace();
  }
  const Value* calls = find_value(tree, "loops/fit_loop/epoch_loop.scheduler_progress/total/completed");
  for (auto& [key, counter] : snapshot.counters) {
    const bool is_the_only_scheduler =
        key == "lr_schedulers/0/last_epoch" &&
        tree.lower_bound("lr_schedulers/1") == tree.lower_bound("lr_schedulers0");
    if (is_the_only_scheduler && calls != nullptr && calls->as<std::int64_t>() != nullptr)
      counter.calls = *calls->as<std::int64_t>();
    const bool is_trainers =
        key == "optimizer.pt/state" || (key == "scheduler.pt/last_epoch" && counter.count > 0 &&
                                        counter.settings.find("patience") == std::string::npos);
    if (facts.framework == Framework::kTrainer && is_trainers) counter.pace = Pace::kExact;
    if (facts.framework == Framework::kLightning && counter.component == kOptimizer &&
        tree.lower_bound("optimizer_states/1") == tree.lower_bound("optimizer_states0"))
      counter.pace = Pace::kUsual;
  }
  Hasher hasher;
  for (const auto& [key, leaf] : subtree(tree, "hyper_parameters")) {
    const std::string text = key + show(leaf);
    hasher.add(std::as_bytes(std::span(text)));
  }
  facts.hyperparameters = hasher.hex();
}

// A key of JAX's, or the count that nnx folds into one. An export of an nnx model has them too, so they are
// no sign of training state.
void add_jax_generators(const std::vector<Key>& keys, Snapshot& snapshot) {
  for (const Key& key : keys) {
    const auto* tensor = std::get_if<Tensor>(key.leaf);
    if (key.component == kRng && key.generator.empty() && tensor != nullptr && tensor->has_values &&
        tensor->dtype == DType::kU32 && tensor->elements() <= 4)
      snapshot.generators[key.stable] = hash_of(*tensor);
  }
}

const char* norm_of(const Key& key) {
  if (weight_in(key) != nullptr) return "weights";
  if (key.component != kOptimizer) return nullptr;
  if (any_glob_matches({"*[./]exp_avg", "*[./]momentum_buffer", "*/[0-9]/mu/*", "*/[0-9]/trace/*"}, key.text))
    return "first_moment";
  return any_glob_matches({"*[./]exp_avg_sq", "*[./]square_avg", "*/[0-9]/nu/*"}, key.text) ? "second_moment"
                                                                                            : nullptr;
}

void read_tensors(const std::vector<Key>& keys, const Meter& meter, Facts& facts) {
  std::vector<ScanRequest> requests;
  std::vector<const Key*> owners;
  std::set<std::pair<Storage, Shape>> views;
  for (const Key& key : keys) {
    const auto* tensor = std::get_if<Tensor>(key.leaf);
    if (tensor == nullptr || tensor->opaque) continue;
    // Tied weights are read once. If one is not finite, it is reported under its first key.
    if (tensor->storage.id != 0 && !views.emplace(tensor->storage, tensor->shape).second) continue;
    requests.push_back({tensor, weight_in(key) != nullptr});
    owners.push_back(&key);
  }
  const std::vector<TensorScan> scans = scan_tensors(requests, meter);
  Hasher weights;
  for (std::size_t i = 0; i < scans.size(); ++i) {
    const Key& key = *owners[i];
    if (requests[i].wants_hash) weights.add(std::as_bytes(std::span(&scans[i].hash, 1)));
    if (!std::isfinite(scans[i].squares)) {
      facts.non_finite.emplace(key.text);
      continue;
    }
    if (const char* norm = norm_of(key)) facts.norms[norm] += scans[i].squares;
    if (key.component != kOptimizer || key.text.ends_with("step") || is_an_update_count(key.text)) continue;
    if (const auto counter = facts.snapshot.counters.find(optimizer_of(key.stable));
        counter != facts.snapshot.counters.end())
      counter->second.moments += scans[i].squares;
  }
  for (auto& [name, norm] : facts.norms) norm = std::sqrt(norm);
  if (facts.weight_tensors > 0) facts.snapshot.weights = weights.hex();
}

}  // namespace

Facts facts_of(Checkpoint& checkpoint, const Name& name, const Meter* meter) {
  Facts facts{.framework = framework_of(checkpoint)};
  take_trainers_log(checkpoint.tree, facts);
  const Survey survey = survey_of(checkpoint);
  Snapshot& snapshot = facts.snapshot;
  snapshot.step = saved_step(checkpoint, survey);
  const std::vector<Key> keys = keys_in(checkpoint, name);
  read_keys(checkpoint.tree, keys, facts);
  apply_framework(checkpoint.tree, facts);
  for (const Key& key : keys) {
    const Tensor* weight = weight_in(key);
    if (weight == nullptr) continue;
    ++facts.weight_tensors;
    facts.weight_elements += weight->elements();
    facts.has_layers |= any_glob_matches({"*weight", "*kernel", "*kernel/value", "*/vars/0"}, key.text);
    snapshot.has_half_precision |= size_of(weight->dtype) < sizeof(float);
  }

  facts.components = survey.present;
  facts.components.erase(kStep);
  if (snapshot.step) facts.components.insert(kStep);
  if (!snapshot.generators.empty()) facts.components.insert(kRng);
  if (snapshot.scaler && snapshot.scaler->scale > 0) facts.components.insert(kScaler);
  // The state of Optax's plain SGD is there, but holds no array.
  const bool has_optax_state =
      std::ranges::any_of(keys, [](const Key& key) { return !optax_state_of(key.text).empty(); });
  facts.has_training_state =
      facts.components.contains(kOptimizer) || has_optax_state || !snapshot.generators.empty() ||
      std::ranges::any_of(snapshot.counters,
                          [](const auto& each) { return each.second.component == kSchedule; });
  add_jax_generators(keys, snapshot);
  if (meter != nullptr) read_tensors(keys, *meter, facts);
  return facts;
}

}  // namespace ckptcheck::audit
