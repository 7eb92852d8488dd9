#include "harness/judge/upgrade/last_save.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/live_state.h"
#include "harness/judge/upgrade/losses.h"
#include "harness/record/contents.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

double size_of(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  const double size =
      distance(leaf, tensor != nullptr ? Leaf(Tensor::zeros(tensor->dtype, tensor->shape)) : Value(0.0))
          .value_or(0);
  return std::isfinite(size) ? size : 0;
}

double epsilon_of(DType dtype) {
  return dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0x1p-24;
}

std::string last_part(const std::string& key) { return key.substr(key.rfind('/') + 1); }

bool is_behind(const Leaf& count, const Leaf& other, std::int64_t steps) {
  const auto* own = std::get_if<Value>(&count);
  const auto* usual = std::get_if<Value>(&other);
  return own != nullptr && usual != nullptr && own->is_number() && usual->is_number() &&
         own->number() + double(steps) == usual->number();
}

class Comparison {
 public:
  Comparison(const Trial& trial, const Policy& policy, const Tree& at_cut, const RestoredState& start,
             Rulings& rulings)
      : trial_(trial),
        policy_(policy),
        baseline_(policy.upgrade->baseline),
        start_(start),
        rulings_(rulings),
        floor_(rounding_floor(trial, baseline_)),
        pinned_(saved_values(trial.whole(), baseline_.state_files)),
        today_(saved_values(trial.last(), baseline_.state_files)),
        at_cut_(at_cut),
        parameters_(trial.whole().trace ? parameters_of(*trial.whole().trace) : Parameters{}),
        labels_(labels_of(pinned_.tree)),
        presets_(preset_keys(policy.presets, pinned_.tree)) {
    if (!trial.whole().is_probed() || !trial.whole().trace->start) return;
    const TensorsByHash by_hash(at_cut);
    for (const auto& [component, tree] : trial.whole().trace->start->state) {
      for (const auto& [key, leaf] : tree) {
        if (const auto tensor = by_hash.find(std::get<Value>(leaf)))
          at_cut_[label_of(component, key)] = *tensor;
      }
    }
  }

  LastSave make() && {
    if (!pinned_.damage) result_.damage = today_.damage;
    const bool are_of_one_step = pinned_.updates && today_.updates
                                     ? pinned_.updates == today_.updates
                                     : !pinned_.step || !today_.step || pinned_.step == today_.step;
    if (!trial_.whole().last_save || !trial_.last().last_save || !are_of_one_step || has_saved_earlier())
      return result_;

    Tree tensors;
    for (const auto& [key, leaf] : pinned_.tree) {
      if (std::holds_alternative<Value>(leaf)) {
        compare_one(key, leaf, {key});
      } else if (!std::get<Tensor>(leaf).opaque) {
        tensors.emplace(key, leaf);
        if (is_float(leaf)) largest_[last_part(key)] = std::max(largest_[last_part(key)], size_of(leaf));
      }
    }
    for (const auto& [key, each] : migrate(tensors, parameters_, policy_.upgrade->rules).tensors)
      compare_one(start_.renamed.contains(key) ? start_.renamed.at(key) : key, each.tensor, each.sources);
    for (const Orphan& each : orphans_) find_by_value(each);
    return std::move(result_);
  }

 private:
  // A pinned value whose key today's save lacks.
  struct Orphan {
    std::string key;
    Leaf value;
    Words sources;
  };

  double movement_of(const std::string& key) const {
    constexpr double kUnknown = 0.01;  // of its size
    const Leaf& leaf = pinned_.tree.at(key);
    const auto earlier = at_cut_.find(key);
    const auto moved = earlier != at_cut_.end() ? distance(leaf, earlier->second) : std::nullopt;
    return moved && std::isfinite(*moved) ? *moved : kUnknown * size_of(leaf);
  }

  // Training adds up the errors of its updates, so most of the bound is a part of how far the value moved.
  double bound_of(const std::string& key) const {
    constexpr double kOfMovement = 50, kOfAScalar = 5, kUlps = 8;
    const Leaf& leaf = pinned_.tree.at(key);
    const auto* tensor = std::get_if<Tensor>(&leaf);
    const double size = size_of(leaf);
    const bool is_scalar = tensor == nullptr || tensor->elements() == 1;
    // The moments of a gradient that is only rounding are tiny beside those of the other parameters.
    const double stored = is_scalar ? kOfAScalar * floor_ * size
                                    : kUlps * epsilon_of(tensor->dtype) * largest_.at(last_part(key));
    const double noise = baseline_.noise.contains(key) ? baseline_.noise.at(key) : 0;
    const double elements = tensor != nullptr ? static_cast<double>(tensor->elements()) : 1;
    const Tolerance& stated = policy_.tolerance;
    return std::max((kNoiseMargin * noise) + (kOfMovement * floor_ * movement_of(key)) + stored,
                    (stated.atol.value_or(0) * std::sqrt(elements)) + (stated.rtol.value_or(0) * size));
  }

  std::optional<Ruling> excuse(const std::string& key, const Words& sources) const {
    if (any_glob_matches(policy_.ignore, key))
      return Ruling{Disposition::kDeclared, "the trainer file's `ignore` names it"};
    for (const Preset::Key& each : presets_) {
      if (glob_matches(each.glob, key))
        return Ruling{Disposition::kDeclared, "a framework's preset names it: " + each.reason, false};
    }
    if (std::ranges::any_of(sources,
                            [&](const std::string& each) { return baseline_.unstable.contains(each); }))
      return Ruling{Disposition::kIncidental, "it differed between two resumes of the pinned code too",
                    false};
    const auto label = labels_.find(key);
    if (trial_.whole().is_probed() && label != labels_.end() && !label->second.generator.empty())
      return Ruling{Disposition::kInert, "this RNG is compared in the trace, wherever training draws from it",
                    false};
    return std::nullopt;
  }

  // The bound, and how far the value moved.
  std::pair<double, double> scales_of(const Words& sources) const {
    double bound = 0, movement = 0;
    for (const std::string& source : sources) {
      if (!is_float(pinned_.tree.at(source))) continue;
      bound = std::hypot(bound, bound_of(source));
      movement = std::hypot(movement, movement_of(source));
    }
    return {bound, movement};
  }

  // A best score or a copy of the best weights need not move after the cut, and is no setting all the same.
  bool may_be_a_best_one(const Leaf& leaf) const {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr) return is_a_measurement(std::get<Value>(leaf).show());
    return is_float(leaf) && std::ranges::any_of(pinned_.tree, [&](const auto& each) {
             const auto* other = std::get_if<Tensor>(&each.second);
             return other != nullptr && other->shape == tensor->shape && at_cut_.contains(each.first) &&
                    movement_of(each.first) > 0;
           });
  }

  // Under another interval, a save with no step in its name is behind the pin's by the steps that came after
  // it.
  bool has_saved_earlier() const {
    const std::int64_t after = trial_.last().steps_after_writing(trial_.last().last_save.value()).value_or(0);
    return after > 0 && trial_.last().counted_steps == trial_.whole().counted_steps &&
           std::ranges::any_of(labels_, [&](const auto& each) {
             return each.second.component == Component::kStep && today_.tree.contains(each.first) &&
                    is_behind(today_.tree.at(each.first), pinned_.tree.at(each.first), after);
           });
  }

  // The probe has already compared the model, the optimizer and the script's variables as they were restored.
  bool must_be_found(const Orphan& orphan) const {
    const std::string& source = orphan.sources.front();
    const auto earlier = at_cut_.find(source);
    const bool rests = earlier != at_cut_.end() && distance(earlier->second, pinned_.tree.at(source)) == 0.0;
    if (rests && !may_be_a_best_one(orphan.value)) return false;
    if (any_glob_matches(policy_.upgrade->rules.inference_only, parts_of(source, parameters_).name))
      return false;
    if (!trial_.whole().is_probed()) return true;
    return std::holds_alternative<Tensor>(orphan.value) && is_float(orphan.value) &&
           std::ranges::none_of(Words{"weights/", "buffers/", "optimizer/"},
                                [&](const std::string& branch) { return source.starts_with(branch); });
  }

  void find_by_value(const Orphan& orphan) {
    const double bound = scales_of(orphan.sources).first;
    for (const bool is_named_alike : {true, false}) {
      for (const auto& [key, leaf] : today_.tree) {
        // A file may hold one tensor under two keys.
        const bool is_taken = taken_.contains(key) && (std::holds_alternative<Value>(leaf) ||
                                                       distance(taken_.at(key), orphan.value) != 0.0);
        if (is_taken || (last_part(key) == last_part(orphan.key)) != is_named_alike) continue;
        const std::optional<double> gap = distance(leaf, orphan.value);
        if (gap && *gap <= bound) return compare_one(key, orphan.value, orphan.sources);
      }
    }
    const std::string& source = orphan.sources.front();
    if (must_be_found(orphan) && !excuse(source, orphan.sources)) {
      result_.vanished.push_back({Difference::Kind::kMissing, source, "has no equal in today's save"});
    } else if (std::holds_alternative<Tensor>(orphan.value) && is_float(orphan.value)) {
      result_.lone.push_back(orphan.key);
    }
  }

  void compare_one(const std::string& key, const Leaf& expected, const Words& sources) {
    constexpr double kLoosestBound = 0.5;  // of the movement
    const auto own = today_.tree.find(key);
    const std::optional<double> gap =
        own != today_.tree.end() ? distance(own->second, expected) : std::nullopt;
    const bool is_tensor = std::holds_alternative<Tensor>(expected);
    if (!gap) {
      const bool is_comparable = distance(expected, expected).has_value();
      if (is_comparable) orphans_.push_back({key, expected, sources});
      return;
    }
    taken_.emplace(key, expected);
    if (const auto ruling = *gap > 0 ? excuse(key, sources) : std::nullopt) return rulings_.add(key, *ruling);

    const auto [bound, movement] = scales_of(sources);
    ++result_.compared;
    result_.is_exact = result_.is_exact && *gap == 0;
    if (*gap <= bound) {
      if (movement > 0 && (*gap == 0 || bound < kLoosestBound * movement))
        result_.trained += is_tensor ? std::get<Tensor>(expected).elements() : 1;
      return;
    }
    result_.may_be_rounding = result_.may_be_rounding && *gap <= kBeyondRounding * bound;
    const bool is_array = is_tensor && std::get<Tensor>(expected).elements() != 1;
    if (!is_array) result_.scalars.insert(key);
    result_.differences.push_back(
        {Difference::Kind::kValues, key,
         is_array && is_float(expected)
             ? fmt::format(
                   "is {:.2g} away from the pinned value, which moved by {:.2g}; rounding explains {:.2g}",
                   *gap, movement, bound)
             : compare({{key, own->second}}, {{key, expected}}).at(0).detail});
  }

  const Trial& trial_;
  const Policy& policy_;
  const Baseline& baseline_;
  const RestoredState& start_;
  Rulings& rulings_;
  double floor_;
  SavedValues pinned_, today_;
  Tree at_cut_;
  Parameters parameters_;
  std::vector<Orphan> orphans_;
  Tree taken_;  // today's keys, with the pinned values that they were compared with
  std::map<std::string, Label, std::less<>> labels_;
  std::vector<Preset::Key> presets_;
  std::map<std::string, double> largest_;  // norm, by the last part of a key
  LastSave result_;
};

}  // namespace

LastSave compare_last_save(const Trial& trial, const Policy& policy, const Tree& at_cut,
                           const RestoredState& start, Rulings& rulings) {
  return Comparison(trial, policy, at_cut, start, rulings).make();
}

}  // namespace ckptcheck
