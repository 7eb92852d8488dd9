#include "harness/judge/final_export.h"

#include <algorithm>
#include <cstdlib>

#include "harness/judge/census_values.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using Floats = std::vector<double>;

// The tensors of the control's last checkpoint, and whether each has moved since the cut.
std::vector<std::pair<Floats, bool>> saved_tensors(const Trial& trial) {
  const Record& control = trial.whole();
  const Record& first = *trial.runs.front();
  if (!control.last_save) return {};
  const Tree at_cut = first.last_save ? first.files.at(*first.last_save).open({}).tree : Tree{};
  std::vector<std::pair<Floats, bool>> tensors;
  for (const auto& [key, leaf] : control.files.at(*control.last_save).open({}).tree) {
    const auto earlier = at_cut.find(key);
    const Floats floats = floats_in(leaf);
    tensors.emplace_back(floats, earlier != at_cut.end() && floats_in(earlier->second) != floats);
  }
  return tensors;
}

// A script may export constants too, such as the means of its features.
bool continues(const Floats& exported, const Floats& saved, bool has_moved) {
  if (exported.size() < 2 || exported.size() != saved.size()) return false;
  double distance = 0, size = 0;  // their squares
  for (std::size_t i = 0; i < saved.size(); ++i) {
    distance += (exported[i] - saved[i]) * (exported[i] - saved[i]);
    size += saved[i] * saved[i];
  }
  return distance < size / 4 && (distance > 0 || has_moved);
}

bool is_an_export(const FilePair& pair, const Trial& trial, const Policy& policy) {
  const RunFile& usual = trial.whole().files.at(pair.expected);
  if (usual.is_checkpoint || !pair.actual || any_glob_matches(policy.ignore, pair.expected) ||
      trial.whole().steps_after_writing(pair.expected) != 0 ||
      trial.last().steps_after_writing(*pair.actual) != 0)
    return false;
  const auto saved = saved_tensors(trial);
  return std::ranges::any_of(usual.open({}).tree, [&](const auto& entry) {
    const std::string& key = entry.first;
    const std::string inner = key.substr(std::min(key.size(), pair.expected.size() + 1));
    if (any_glob_matches(policy.ignore, key) || any_glob_matches(policy.ignore, inner)) return false;
    const Floats exported = floats_in(entry.second);
    return std::ranges::any_of(
        saved, [&](const auto& each) { return continues(exported, each.first, each.second); });
  });
}

// What is taken for the weights must not outvote the arrays that were in memory when it was written.
bool have_equal_arrays(const FilePair& pair, const Trial& trial) {
  const LiveValues* own = trial.last().censuses.front()->look("save " + pair.actual.value());
  const LiveValues* usual = trial.whole().censuses.front()->look("save " + pair.expected);
  return own != nullptr && usual != nullptr && std::ranges::all_of(*usual, [&](const auto& each) {
           const std::string_view shown = description_of(each.second);
           const Value* value = value_at(*own, each.first);
           return !shown.starts_with("tensor") || value == nullptr ||
                  describe_alike(description_of(*value), shown);
         });
}

}  // namespace

bool ends_with_an_export(const std::vector<FilePair>& pairs, const Trial& trial, const Policy& policy) {
  return std::ranges::any_of(pairs, [&](const FilePair& pair) {
    // An experiment takes no census at a save.
    return is_an_export(pair, trial, policy) &&
           (trial.question == Question::kExperiment || have_equal_arrays(pair, trial));
  });
}

bool is_of_another_step(const FilePair& pair, const Trial& trial) {
  const Record& last = trial.last();
  const auto usual = trial.whole().steps_after_writing(pair.expected);
  if (!usual || !last.counted_steps || trial.whole().counted_steps != trial.whole().steps()) return false;
  // An experiment makes the first run again, whose save may then fall elsewhere.
  const std::int64_t slack = trial.question == Question::kExperiment ? last.start : 0;
  return std::abs(*last.counted_steps - last.steps()) <= slack &&
         *usual != last.steps_after_writing(pair.actual.value()).value_or(last.steps());
}

std::vector<double> floats_in(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  if (tensor == nullptr) {
    const auto* number = std::get<Value>(leaf).as<double>();
    return number != nullptr ? std::vector{*number} : std::vector<double>{};
  }
  if (!is_floating(tensor->dtype) || !tensor->has_values || !is_decodable(tensor->dtype)) return {};
  Tensor start = *tensor;
  start.shape = {static_cast<std::int64_t>(std::min<std::uint64_t>(tensor->elements(), 1024))};
  return start.numbers();
}

}  // namespace ckptcheck
