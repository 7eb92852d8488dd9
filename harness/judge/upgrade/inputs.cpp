#include "harness/judge/upgrade/inputs.h"

#include <algorithm>

#include "harness/judge/live_state.h"
#include "harness/judge/upgrade/restored_state.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Difference::Kind;

constexpr std::string_view kTrainingModeKey = "modules in training mode";

// "int64[4, 8]" of a tensor that the probe shows, and nothing of any other value.
std::string type_shown(const Value& shown) {
  return shape_shown(shown) ? shown.as<std::string>()->substr(0, shown.as<std::string>()->rfind(' ')) : "";
}

class Comparison {
 public:
  Comparison(const Trace& today, const Trace& pinned, const Policy& policy)
      : today_(today), pinned_(pinned), policy_(policy) {}

  Inputs make() && {
    for (std::size_t i = 0; i < std::min(today_.steps.size(), pinned_.steps.size()); ++i) {
      own_ = &today_.steps[i];
      usual_ = &pinned_.steps[i];
      step_ = static_cast<std::int64_t>(i) + 1;
      result_.shows_data =
          result_.shows_data || (!part(*own_, kData).empty() && !part(*usual_, kData).empty());
      pinned_.probe ? compare_probed() : compare_own();
    }
    return std::move(result_);
  }

 private:
  static Tree part(const Step& step, Component component) {
    return step.inputs.contains(component) ? step.inputs.at(component) : Tree{};
  }

  bool counts(Component component, const std::string& key) const {
    const std::string label = label_of(component, key);
    return !policy_.upgrade->baseline.unstable.contains(label) && !any_glob_matches(policy_.ignore, label);
  }

  void add(Divergences& to, Component component, Differences differences, Phase phase = Phase::kBatch) const {
    const auto is_known = [&](const Divergence& each) { return each.component == component; };
    if (!differences.empty() && std::ranges::none_of(to, is_known))
      to.push_back({step_, phase, component, std::move(differences)});
  }

  // Of the keys that both have.
  Differences differences_in(const State& own, const State& usual, Component component) const {
    if (!own.contains(component) || !usual.contains(component)) return {};
    Differences differences = compare(own.at(component), usual.at(component));
    std::erase_if(differences, [&](const Difference& each) {
      return each.kind != Kind::kValues || !counts(component, each.key) ||
             are_close(*value_in(own, component, each.key), *value_in(usual, component, each.key));
    });
    return differences;
  }

  // A trainer's own trace holds only training state.
  void compare_own() {
    result_.shows_rates = result_.shows_rates || !part(*usual_, kSchedule).empty();
    for (const Component component : {kData, kRng, kSchedule, kStep}) {
      add(result_.wrong, component, differences_in(own_->inputs, usual_->inputs, component));
      add(result_.wrong, component, differences_in(own_->after.state, usual_->after.state, component),
          Phase::kUpdate);
    }
    for (const Divergence& each : compare_counters(own_->after, usual_->after, step_, Phase::kUpdate))
      add(result_.wrong, kStep, each.differences, Phase::kUpdate);
  }

  void compare_probed() {
    compare_data();
    compare_settings(kSchedule, [](const std::string& key) {
      return key.starts_with(kRateKey) ? "the learning rate" : std::string();
    });
    // "group/0/betas/1" is "betas/1".
    compare_settings(kOptimizer,
                     [](const std::string& key) { return key.substr(key.find('/', key.find('/') + 1) + 1); });

    Differences generators = differences_in(own_->inputs, usual_->inputs, kRng);
    std::erase_if(generators, [&](const Difference& each) { return !usual_->draws(each.key); });
    add(result_.suspect, kRng, generators);
    generators = differences_in(own_->after.state, usual_->after.state, kRng);
    std::erase_if(generators, [&](const Difference& each) { return !usual_->draws(each.key, "step"); });
    add(result_.suspect, kRng, generators, Phase::kUpdate);

    const Value* training = value_in(own_->inputs, kOther, kTrainingModeKey);
    const Value* was_training = value_in(usual_->inputs, kOther, kTrainingModeKey);
    if (training != nullptr && was_training != nullptr && *training == Value(0) && *was_training != Value(0))
      add(result_.suspect, kOther, {{Kind::kValues, "the model", "is not in training mode"}});
  }

  // A refactor may pass the same tensors in other places, or reshape them, and a loader may be a batch ahead.
  void compare_data() {
    const Tree own = part(*own_, kData);
    std::set<std::string> given;
    for (const auto& [key, leaf] : own) given.insert(std::get<Value>(leaf).show());
    Differences samples, exact, rounded;
    bool has_a_batch = false, is_whole = true;
    for (const auto& [key, leaf] : part(*usual_, kData)) {
      const auto& usual = std::get<Value>(leaf);
      const Value* value = value_in(own_->inputs, kData, key);
      if (key.starts_with(kSamplesKey) && counts(kData, key) && value != nullptr && *value != usual)
        samples.push_back(
            {Kind::kValues, key, fmt::format("are {} instead of {}", value->show(), usual.show())});
      if (!key.starts_with(kBatchKey) || type_shown(usual).empty()) continue;
      has_a_batch = true;
      if (given.contains(usual.show())) continue;
      is_whole = false;
      if (!counts(kData, key) || value == nullptr || type_shown(*value) != type_shown(usual)) continue;
      const std::string type = type_shown(usual);
      const bool is_computed = type.find("float") != std::string::npos || type.starts_with("complex");
      (is_computed ? rounded : exact).push_back({Kind::kValues, key, "has other values"});
    }
    if (!is_whole || !has_a_batch) exact.insert(exact.begin(), samples.begin(), samples.end());
    add(result_.wrong, kData, exact);
    add(result_.suspect, kData, rounded);
    result_.batches_are_exact = result_.batches_are_exact && is_whole;
  }

  // A refactor may reorder or merge the parameter groups, so each setting is compared as the set of its
  // values.
  void compare_settings(Component component,
                        const std::function<std::string(const std::string&)>& setting_of) {
    using Settings = std::map<std::string, std::vector<Value>>;
    std::set<std::string> left_out{""};
    const auto settings_in = [&](const Step& step) {
      Settings settings;
      for (const auto& [key, leaf] : part(step, component)) {
        if (!counts(component, key)) left_out.insert(setting_of(key));
        if (std::get<Value>(leaf).is_number()) settings[setting_of(key)].push_back(std::get<Value>(leaf));
      }
      return settings;
    };
    const auto stray = [](const std::vector<Value>& values, const std::vector<Value>& others) {
      return std::ranges::any_of(values, [&](const Value& value) {
        return std::ranges::none_of(others, [&](const Value& other) { return are_close(value, other); });
      });
    };
    const auto shown = [](const std::vector<Value>& values) {
      return values.size() == 1 ? values.front().show() : Value(values).show();
    };

    const Settings own = settings_in(*own_);
    Differences differences;
    for (const auto& [name, usual] : settings_in(*usual_)) {
      if (left_out.contains(name) || !own.contains(name)) continue;
      result_.shows_rates = result_.shows_rates || component == kSchedule;
      const std::vector<Value>& values = own.at(name);
      // Parameters that the rules add may have a group of their own.
      if (stray(usual, values) || (policy_.upgrade->rules.training_only.empty() && stray(values, usual)))
        differences.push_back(
            {Kind::kValues, name, fmt::format("is {} instead of {}", shown(values), shown(usual))});
    }
    add(result_.wrong, component, differences, Phase::kRate);
  }

  const Trace& today_;
  const Trace& pinned_;
  const Policy& policy_;
  const Step* own_ = nullptr;
  const Step* usual_ = nullptr;
  std::int64_t step_ = 0;
  Inputs result_;
};

}  // namespace

Inputs compare_inputs(const Trace& today, const Trace& pinned, const Policy& policy) {
  return Comparison(today, pinned, policy).make();
}

}  // namespace ckptcheck
