#include "harness/judge/upgrade/restored_state.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/hash.h"
#include "harness/judge/live_state.h"
#include "harness/judge/lost_state.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Difference::Kind;
using Labelled = std::map<std::string, Value>;

constexpr std::array kOfParameters{kWeights, kBuffers, kOptimizer, kEma};

Labelled labelled(const State& state) {
  Labelled all;
  for (const auto& [component, tree] : state) {
    for (const auto& [key, leaf] : tree) all.emplace(label_of(component, key), std::get<Value>(leaf));
  }
  return all;
}

Component component_in(const std::string& label) {
  return component_named(label.substr(0, label.find('/'))).value();
}
std::string key_in(const std::string& label) {
  return label.substr(std::min(label.find('/'), label.size() - 1) + 1);
}
bool is_of_a_parameter(const std::string& label) {
  return std::ranges::count(kOfParameters, component_in(label)) > 0;
}

// A tensor of the pinned state under today's name.
struct Expected {
  Migrated migrated;
  std::optional<Value> value;  // as the trace would show it; of a changed tensor, only the end of that text
  bool was_restored = false;

  bool is(const Value& own) const {
    if (!value || own.is_number() != value->is_number()) return false;
    if (own.is_number()) return own.number() == value->number() || own == *value;
    const std::string* text = own.as<std::string>();
    return migrated.changed && text != nullptr ? text->ends_with(*value->as<std::string>()) : own == *value;
  }
};

class Comparison {
 public:
  Comparison(const Trial& trial, const Policy& policy, const Tree& files, std::size_t rank, Rulings& rulings)
      : policy_(policy),
        rules_(policy.upgrade->rules),
        unstable_(policy.upgrade->baseline.unstable),
        files_(files),
        by_hash_(files),
        saver_(*trial.runs.front()->ranks().at(rank)),
        pinned_(*trial.whole().ranks().at(rank)),
        today_(*trial.last().ranks().at(rank)),
        then_(labelled(pinned_.start.value().state)),
        now_(labelled(today_.start.value().state)),
        fresh_(saver_.start ? labelled(saver_.start->state) : Labelled{}),
        old_names_(parameters_of(pinned_)),
        new_names_(parameters_of(today_)),
        rulings_(rulings) {
    for (const State* state : saved_states(saver_)) saved_.push_back(labelled(*state));
  }

  RestoredState make() && {
    compare_tensors();
    compare_the_rest();
    for (auto& [component, differences] : lost_)
      result_.lost.push_back({0, Phase::kStart, component, std::move(differences)});
    for (const Divergence& each : compare_counters(*today_.start, *pinned_.start, 0, Phase::kStart))
      result_.lost.insert(result_.lost.begin(), each);
    return std::move(result_);
  }

 private:
  bool was_saved(const std::string& label, const Value& value) const {
    return std::ranges::any_of(
        saved_, [&](const Labelled& state) { return state.contains(label) && state.at(label) == value; });
  }

  // Today's resume has the saved value, and the pinned one did not.
  bool is_repaired(const std::string& label, const Value& own) const {
    return was_saved(label, own) && then_.contains(label) && !was_saved(label, then_.at(label));
  }

  // Otherwise the code makes it, as it does a mask or a frozen model, and another machine may round it
  // otherwise.
  bool was_restored(const std::string& label) const {
    const Value& value = then_.at(label);
    return !unstable_.contains(label) &&
           (!pinned_.probe || !fresh_.contains(label) || fresh_.at(label) != value || by_hash_.find(value));
  }

  bool is_declared(const std::string& label, const Words& globs, const std::string& name,
                   std::string_view rule) {
    const bool is_ignored = any_glob_matches(policy_.ignore, label);
    if (!is_ignored && !any_glob_matches(globs, name)) return false;
    rulings_.add(label,
                 {Disposition::kDeclared, is_ignored ? "the trainer file's `ignore` names it"
                                                     : fmt::format("the rules file's `{}` names it", rule)});
    result_.is_other_model = result_.is_other_model || (!is_ignored && component_in(label) == kWeights);
    return true;
  }

  bool starts_afresh(const std::string& label) {
    const std::string name = parts_of(label, new_names_).name;
    return is_declared(label, rules_.training_only, name, "training_only") ||
           is_declared(label, rules_.non_persistent, name, "non_persistent");
  }

  // With its values if the files have them, and else with its shape if that is known.
  Tensor tensor_for(const std::string& label, const Value& shown) const {
    if (const auto found = by_hash_.find(shown)) return *found;
    std::optional<Shape> shape = shape_shown(shown);
    for (auto file = files_.begin(); !shape && !pinned_.probe && file != files_.end(); ++file) {
      const auto* tensor = std::get_if<Tensor>(&file->second);
      if (tensor != nullptr && !shown.is_number() && file->first.ends_with("/" + key_in(label)))
        shape = tensor->shape;
    }
    return {.dtype = DType::kF32, .shape = shape.value_or(Shape{}), .opaque = !shape, .has_values = false};
  }

  std::optional<Value> value_after(const Migrated& migrated) const {
    const Value& first = then_.at(migrated.sources.front());
    const bool is_one_count =
        first.is_number() && std::ranges::all_of(migrated.sources, [&](const std::string& each) {
          return then_.at(each) == first;
        });
    if (!migrated.changed || is_one_count) return first;
    const Tensor& tensor = migrated.tensor;
    if (tensor.opaque || !tensor.has_values) return std::nullopt;
    return (shape_shown(first) ? show_shape(tensor.shape) + " " : "") + hash_of(tensor);
  }

  std::map<std::string, Expected> expected_tensors() {
    Tree tensors;
    for (const auto& [label, shown] : then_) {
      if (is_of_a_parameter(label)) tensors.emplace(label, tensor_for(label, shown));
    }
    Migration migration = migrate(tensors, old_names_, rules_);
    result_.unused_rules = migration.unused;
    std::map<std::string, Expected> expected;
    for (const auto& [label, migrated] : migration.tensors) {
      const auto is_restored = [&](const std::string& each) { return was_restored(each); };
      expected[label] = {migrated, value_after(migrated), std::ranges::any_of(migrated.sources, is_restored)};
    }
    return expected;
  }

  static std::string origin_of(const std::string& label, const Expected& expected) {
    Words names;
    for (const std::string& source : expected.migrated.sources) names.push_back(key_in(source));
    return expected.migrated.sources == Words{label} ? "the pinned value"
                                                     : "the value of " + join_some(names);
  }

  void compare_tensors() {
    const std::map<std::string, Expected> expected = expected_tensors();
    Words missing, extra, unsaved;
    for (const auto& [label, each] : expected) {
      const auto own = now_.find(label);
      if (own != now_.end() && each.is(own->second)) {
        result_.compared += each.was_restored ? 1 : 0;
        continue;
      }
      const std::optional<Shape> shape = own != now_.end() ? shape_shown(own->second) : std::nullopt;
      const bool is_reshaped = shape && !each.migrated.tensor.opaque && *shape != each.migrated.tensor.shape;
      if (starts_afresh(label)) continue;
      if (own != now_.end() && !is_reshaped) {
        compare_values(label, each, own->second);
        continue;
      }
      const std::string old_name = parts_of(each.migrated.sources.front(), old_names_).name;
      if (is_reshaped) extra.push_back(label);
      if (!each.was_restored) {
        unsaved.push_back(label);
      } else if (!is_declared(label, rules_.inference_only, old_name, "inference_only")) {
        missing.push_back(label);
      }
    }
    for (const auto& [label, value] : now_) {
      if (!is_of_a_parameter(label) || expected.contains(label) || starts_afresh(label)) continue;
      result_.restores_more = result_.restores_more || was_saved(label, value);
      extra.push_back(label);
    }
    find_renames(missing, extra, expected);
    find_renames(unsaved, extra, expected);
    account_for(missing, extra, expected);
  }

  void compare_values(const std::string& label, const Expected& expected, const Value& own) {
    if (!expected.was_restored) {
      result_.rebuilt.push_back(label);
      if (is_repaired(label, own)) result_.restores_more = true;
    } else if (!expected.value) {
      result_.unverified.push_back(label);
    } else if (is_repaired(label, own)) {
      result_.restores_more = true;
    } else {
      const std::string detail = own.is_number()
                                     ? fmt::format("is {} instead of {}", own.show(), expected.value->show())
                                     : "does not have " + origin_of(label, expected);
      lost_[component_in(label)].push_back({Kind::kValues, key_in(label), detail});
    }
  }

  // An equal value shows a rename as well as a rule does.
  void find_renames(Words& missing, Words& extra, const std::map<std::string, Expected>& expected) {
    std::erase_if(missing, [&](const std::string& label) {
      const auto has_it = [&](const std::string& other) { return expected.at(label).is(now_.at(other)); };
      const auto same = std::ranges::find_if(extra, has_it);
      if (same == extra.end()) return false;
      result_.renamed[label] = *same;
      extra.erase(same);
      result_.compared += expected.at(label).was_restored ? 1 : 0;
      return true;
    });
  }

  void account_for(Words& missing, const Words& extra, const std::map<std::string, Expected>& expected) {
    const auto is_aliased = [&](const std::string& label) {
      return rules_.aliases.contains(parts_of(label, old_names_).name);
    };
    const auto has_extra = [&](Component component) {
      return std::ranges::any_of(extra,
                                 [&](const std::string& each) { return component_in(each) == component; });
    };
    std::erase_if(missing, is_aliased);
    for (const std::string& label : missing) {
      const Component component = component_in(label);
      const Expected& each = expected.at(label);
      const std::string parameter = label_of(kWeights, parts_of(label, old_names_).name);
      const bool is_constant =
          fresh_.contains(label) && then_.contains(label) && fresh_.at(label) == then_.at(label);
      if (component == kWeights || (component == kBuffers && !is_constant)) {
        result_.undeclared.push_back({Kind::kMissing, key_in(label), "is not in today's model"});
      } else if (component == kOptimizer && !contains(missing, parameter) &&
                 (each.value || !has_extra(kOptimizer))) {
        lost_[component].push_back(
            {Kind::kMissing, key_in(label), "is missing, and should have " + origin_of(label, each)});
      } else if (component != kBuffers) {
        result_.unverified.push_back(label);
      }
    }
    for (const std::string& label : extra) {
      if (component_in(label) == kWeights)
        result_.undeclared.push_back({Kind::kExtra, key_in(label), "has no pinned value"});
    }
  }

  // Only an RNG that training draws from counts. A refactor may keep it in another variable.
  void compare_generator(const std::string& name) {
    const auto draws = [&](const Step& step) { return step.draws(name); };
    if (std::ranges::none_of(saver_.steps, draws) && std::ranges::none_of(pinned_.steps, draws)) return;
    if (!now_.contains(label_of(kRng, name))) return result_.unverified.push_back(label_of(kRng, name));
    const bool is_restored = ckptcheck::was_restored(name, today_, saver_);
    if (!ckptcheck::was_restored(name, pinned_, saver_)) {
      result_.restores_more = result_.restores_more || is_restored;
    } else if (is_restored) {
      ++result_.compared;
    } else if (!is_declared(label_of(kRng, name), {}, "", "")) {
      lost_[kRng].push_back({Kind::kValues, name, "was never set to the saved state"});
    }
  }

  void compare_the_rest() {
    for (const auto& [label, value] : then_) {
      const std::string key = key_in(label);
      if (is_of_a_parameter(label) || unstable_.contains(label)) continue;
      if (pinned_.probe && component_in(label) == kRng) {
        compare_generator(key);
        continue;
      }
      // A script may set the learning rate in each step, where it is compared.
      if (!now_.contains(label) || (pinned_.probe && key.starts_with(kRateKey))) continue;
      const Value& own = now_.at(label);
      if (!was_restored(label)) {
        if (is_repaired(label, own)) result_.restores_more = true;
      } else if (are_close(own, value)) {
        ++result_.compared;
      } else if (is_repaired(label, own)) {
        result_.restores_more = true;
      } else if (!is_declared(label, {}, "", "")) {
        lost_[component_in(label)].push_back(
            {Kind::kValues, key, fmt::format("is {} instead of {}", own.show(), value.show())});
      }
    }
  }

  const Policy& policy_;
  const Rules& rules_;
  const std::set<std::string>& unstable_;
  const Tree& files_;
  TensorsByHash by_hash_;
  const Trace& saver_;
  const Trace& pinned_;
  const Trace& today_;
  Labelled then_, now_, fresh_;
  Parameters old_names_, new_names_;
  Rulings& rulings_;
  std::vector<Labelled> saved_;
  std::map<Component, Differences> lost_;
  RestoredState result_;
};

}  // namespace

bool RestoredState::has_lost(Component component) const {
  return std::ranges::any_of(lost, [&](const Divergence& each) { return each.component == component; });
}

bool are_close(const Value& actual, const Value& expected) {
  constexpr double kRelative = 1e-6;
  const bool has_a_float = actual.as<double>() != nullptr || expected.as<double>() != nullptr;
  if (!has_a_float || !actual.is_number() || !expected.is_number() || actual == expected)
    return actual == expected;
  const double gap = std::abs(actual.number() - expected.number());
  return std::isfinite(gap) &&
         gap <= kRelative * std::min(std::abs(actual.number()), std::abs(expected.number()));
}

RestoredState compare_restored_state(const Trial& trial, const Policy& policy, const Tree& files,
                                     std::size_t rank, Rulings& rulings) {
  return Comparison(trial, policy, files, rank, rulings).make();
}

}  // namespace ckptcheck
