#include "harness/judge/harmless.h"

#include <algorithm>

#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;

bool equal(const Value* a, const Value* b) { return a != nullptr && b != nullptr && *a == *b; }

class Rules {
 public:
  Rules(const Divergences& found, const History& actual, const History& expected)
      : actual_(actual), expected_(expected) {
    for (const Divergence& each : found) {
      gradients_differ_ =
          gradients_differ_ || (each.phase == Phase::kGradients && !same_gradients(each.step));
      for (const Difference& difference : each.differences)
        rates_differ_ =
            rates_differ_ || (each.component == kSchedule && difference.key.starts_with(kRateKey));
    }
  }

  bool is_harmless(const Divergence& where, const Difference& what) const {
    // The probe finds objects through variables, and a resumed run may have others than a fresh one.
    const bool lacks_moments = where.component == kOptimizer && !where.is_input();
    if (what.kind == Difference::Kind::kExtra) return where.component != kGradients;
    if (what.kind == Difference::Kind::kMissing) return where.component != kGradients && !lacks_moments;
    switch (where.component) {
      case kData:
      case kOther:
        return same_gradients(where.step) || only_explains(where, what.key);
      case kGradients:
        // The probe's loss is a sum over a window, and a run that resumes inside one sees only its end.
        return what.key == "loss" && has_gradients(where.step) && same_gradients(where.step);
      case kRng:
        return !where.is_input() || !steers_training(what.key, where.step);
      case kSchedule:
        return !what.key.starts_with(kRateKey) && !rates_differ_ &&
               (converges(kSchedule, what.key) || rates_prove_position(what.key));
      case kWeights:
      case kBuffers:
      case kEma:
        return !gradients_differ_ && converges(where.component, what.key);
      default:
        return false;
    }
  }

 private:
  bool has_gradients(std::int64_t step) const {
    const Step& a = *actual_.steps.at(step - 1);
    return a.gradients && expected_.steps.at(step - 1)->gradients && !a.gradients->empty();
  }

  bool same_gradients(std::int64_t step) const {
    const Step& a = *actual_.steps.at(step - 1);
    const Step& b = *expected_.steps.at(step - 1);
    if (has_gradients(step)) return compare(*a.gradients, *b.gradients).empty();
    return a.loss && b.loss && *a.loss == *b.loss;
  }

  // The samples that a loader handed out last may be a prefetched batch's, so the batch itself decides.
  bool only_explains(const Divergence& where, const std::string& key) const {
    if (!key.starts_with(kSamplesKey)) return key.starts_with(kWorkersKey);
    const Tree& data = actual_.steps.at(where.step - 1)->inputs.at(kData);
    return !subtree(data, "batch").empty() &&
           std::none_of(where.differences.begin(), where.differences.end(), [](const Difference& each) {
             return each.key.starts_with(kBatchKey) && each.kind == Difference::Kind::kValues;
           });
  }

  bool steers_training(const std::string& stream, std::int64_t step) const {
    const auto after = [&](const History& history) {
      return value_in(history.steps.at(step - 1)->after.state, kRng, stream);
    };
    if (equal(after(actual_), after(expected_))) return false;  // the step seeds it anew
    const auto draws_later = [&](const History& history) {
      return std::any_of(history.steps.begin() + step - 1, history.steps.end(),
                         [&](const Step* each) { return each->draws(stream, "step"); });
    };
    return draws_later(expected_) || draws_later(actual_) || feeds_every_step(expected_, stream);
  }

  bool converges(Component component, const std::string& key) const {
    return actual_.end != nullptr && expected_.end != nullptr &&
           equal(value_in(actual_.end->state, component, key),
                 value_in(expected_.end->state, component, key));
  }

  // A scheduler may be rebuilt with an offset, or need only the last rate. Nothing was lost if it still moves
  // the rate after the two have parted, and always as the control's does. One that waits for a milestone or a
  // plateau can agree for a while by luck.
  bool rates_prove_position(const std::string& key) const {
    if (expected_.end == nullptr || !expected_.end->state.contains(kSchedule)) return false;
    const State& end = expected_.end->state;
    const std::string scheduler = key.substr(0, key.find('/'));
    for (const char* waits : {"/best", "/milestones", "/step_size"}) {
      if (!subtree(end.at(kSchedule), scheduler + waits).empty()) return false;
    }
    bool parted = false;
    for (std::size_t i = 0; i < std::min(actual_.steps.size(), expected_.steps.size()); ++i) {
      const State& inputs = expected_.steps[i]->inputs;
      parted = parted ||
               !equal(value_in(actual_.steps[i]->inputs, kSchedule, key), value_in(inputs, kSchedule, key));
      const Value* optimizer = value_in(inputs, kSchedule, scheduler + "/sets the rate of");
      if (!parted || optimizer == nullptr || optimizer->as<std::string>() == nullptr) continue;
      const std::string rates = std::string(kRateKey) + *optimizer->as<std::string>();
      const Tree used = subtree(inputs.at(kSchedule), rates);
      if (!used.empty() && !compare(used, subtree(end.at(kSchedule), rates)).empty()) return true;
    }
    return false;
  }

  const History& actual_;
  const History& expected_;
  bool gradients_differ_ = false;
  bool rates_differ_ = false;
};

}  // namespace

std::string label_of(Component component, std::string_view key) { return join_key(name_of(component), key); }

bool feeds_every_step(const History& history, std::string_view stream) {
  const auto& steps = history.steps;
  // With several optimizers, a batch is made before some of the updates only.
  const auto feeds = std::count_if(steps.begin(), steps.end(), [&](const Step* step) {
    return step->draws(stream, "between") || step->draws(stream, "loader");
  });
  return feeds >= 2 && 2 * (feeds + 1) >= std::ssize(steps);
}

void drop_harmless(Divergences& found, const History& actual, const History& expected, const Words& ignore,
                   std::set<std::string>& left_out) {
  drop_differences(found, [&](const Divergence& where, const Difference& what) {
    const std::string label = label_of(where.component, what.key);
    return any_glob_matches(ignore, label) && (left_out.insert(label), true);
  });
  const Rules rules(found, actual, expected);
  Divergences kept;
  for (const Divergence& each : found) {
    Differences differences;
    for (const Difference& difference : each.differences) {
      const auto is_drawn = [&](const Step* step) { return step->draws(difference.key); };
      if (!rules.is_harmless(each, difference)) {
        differences.push_back(difference);
      } else if (each.phase == Phase::kEnd && difference.kind != Difference::Kind::kExtra &&
                 (each.component != kRng ||
                  std::any_of(expected.steps.begin(), expected.steps.end(), is_drawn))) {
        left_out.insert(label_of(each.component, difference.key));
      }
    }
    if (!differences.empty()) kept.push_back({each.step, each.phase, each.component, std::move(differences)});
  }
  found = std::move(kept);
}

}  // namespace ckptcheck
