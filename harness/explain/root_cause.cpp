#include "harness/explain/root_cause.h"

#include <algorithm>

#include "harness/explain/advice.h"
#include "harness/explain/findings.h"
#include "harness/judge/live_state.h"
#include "harness/judge/lost_state.h"
#include "harness/judge/ranks.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using enum Component;

const Divergence* find_in(const Divergences& found, Component component) {
  const auto each = std::find_if(found.begin(), found.end(),
                                 [&](const Divergence& one) { return one.component == component; });
  return each != found.end() ? &*each : nullptr;
}

const Difference* find_key(const Differences& differences, std::string_view prefix) {
  const auto each = std::find_if(differences.begin(), differences.end(),
                                 [&](const Difference& one) { return one.key.starts_with(prefix); });
  return each != differences.end() ? &*each : nullptr;
}

Tree batch_of(const Step& step) {
  if (!step.inputs.contains(kData)) return {};
  const Tree batch = subtree(step.inputs.at(kData), "batch");
  return batch.empty() ? subtree(step.inputs.at(kData), kSamplesKey) : batch;
}

class Explanation {
 public:
  Explanation(const Ground& ground, const RankComparison& comparison, const Trial& trial)
      : comparison_(comparison),
        runs_(trial.runs),
        control_(trial.whole()),
        run_(*runs_.at(ground.run)),
        saver_(*runs_.at(ground.run - 1)),
        trace_(*run_.ranks().at(comparison.rank)),
        cut_(cuts_of(runs_).at(ground.run)),
        lost_(ground.lost),
        causes_(ground.causes),
        update_(causes_.empty() ? cut_ + 1 : causes_.front().step) {}

  Findings make() && {
    sort_generators();
    const std::optional<Finding> data = data_finding();
    Findings findings = explain_lost_state(lost_, run_, saver_, comparison_.rank);
    // A loader that starts again draws its order, which moves an RNG that was restored correctly.
    const bool own_cause =
        !data || (has_samples() && std::any_of(moved_.begin(), moved_.end(), [&](const Difference& each) {
                    return !trace_.steps.empty() && trace_.steps.front().draws(each.key, "between");
                  }));
    if (!moved_.empty() && own_cause && find_in(lost_, kRng) == nullptr)
      findings.push_back(moved_generator());
    if (data) findings.insert(data_comes_first_ ? first_about(findings, kRng) : findings.end(), *data);
    for (const Divergence& each : causes_) {
      if (follows_from_another(each, findings)) continue;
      const bool untrained =
          each.component == kGradients &&
          std::all_of(each.differences.begin(), each.differences.end(),
                      [](const Difference& one) { return one.kind == Difference::Kind::kMissing; });
      if (auto tie = each.component == kGradients ? lost_tie() : std::nullopt) findings.push_back(*tie);
      const bool is_symptom = !each.is_input() && !findings.empty();
      findings.push_back(untrained ? untrained_parameters(each.differences)
                                   : explain_divergence(each, runs_, run_, control_));
      findings.back().is_symptom = is_symptom;
    }
    return findings;
  }

 private:
  static Findings::iterator first_about(Findings& findings, Component component) {
    return std::find_if(findings.begin(), findings.end(),
                        [&](const Finding& each) { return each.component == component; });
  }

  const Step& actual(std::int64_t update) const { return *comparison_.actual.steps.at(update - 1); }
  const Step& expected(std::int64_t update) const { return *comparison_.expected.steps.at(update - 1); }
  bool has_samples() const { return value_in(actual(update_).inputs, kData, kSamplesKey) != nullptr; }

  // An RNG that only a loader draws from is part of the data's position, as a shuffle buffer's is.
  bool is_the_loaders(const Difference& generator) const {
    const auto& steps = comparison_.expected.steps;
    return std::none_of(steps.begin(), steps.end(), [&](const Step* step) {
      return step != steps.front() &&
             (step->draws(generator.key, "step") || step->draws(generator.key, "between"));
    });
  }

  std::string opening() const {
    return fmt::format("Run \"{}\" resumed after step {}", run_.name, run_.start);
  }

  Finding finding_about(Component component, std::string message, const Differences& differences) const {
    Finding finding = about_component("diverged", std::move(message), component, differences, &trace_);
    finding.step = step_of(runs_, update_);
    return finding;
  }

  // An RNG that is drawn from only now and then counts once it explains a difference.
  Differences suspected_generators() {
    if (causes_.empty() || causes_.front().phase == Phase::kEnd || update_ <= cut_) return {};
    if (find_in(causes_, kData) == nullptr && find_in(causes_, kOther) == nullptr &&
        causes_.front().is_input())
      return {};
    // A step's RNGs are those of its first pass, and a run that resumes inside a window begins with a later
    // one.
    const bool began_later = has_fewer_passes(actual(update_), expected(update_));
    const auto rngs_of = [&](const Step& step) { return began_later ? step.after.state : step.inputs; };
    Differences generators;
    for (const Divergence& each :
         compare_states(rngs_of(actual(update_)), rngs_of(expected(update_)), update_, Phase::kBatch)) {
      if (each.component == kRng) generators = each.differences;
    }
    std::erase_if(generators, [&](const Difference& generator) {
      bool drawn = false;
      for (std::int64_t update = cut_ + 1; update <= update_; ++update)
        drawn = drawn || expected(update).draws(generator.key);
      return !drawn || generator.kind != Difference::Kind::kValues ||
             comparison_.unsettled.contains(label_of(kRng, generator.key));
    });
    return generators;
  }

  // Into those that were never restored, and those that were and have moved since.
  void sort_generators() {
    const Divergence* known = find_in(causes_, kRng);
    const Divergence* lost = find_in(lost_, kRng);
    generators_ = known != nullptr ? known->differences : suspected_generators();
    const auto are_the_loaders = [&](const Divergence* found) {
      return found == nullptr || std::all_of(found->differences.begin(), found->differences.end(),
                                             [&](const Difference& each) { return is_the_loaders(each); });
    };
    data_comes_first_ = are_the_loaders(known) && are_the_loaders(lost);
    if (lost != nullptr) {
      generators_.insert(generators_.end(), lost->differences.begin(), lost->differences.end());
      return;
    }
    Differences never_set;
    for (const Difference& each : generators_)
      (was_restored(each.key, trace_, *saver_.ranks().at(comparison_.rank)) ? moved_ : never_set)
          .push_back(each);
    if (!never_set.empty()) lost_.push_back({cut_, Phase::kStart, kRng, never_set});
  }

  Finding moved_generator() const {
    const bool batch_too = find_in(causes_, kData) != nullptr;
    Finding finding = finding_about(
        kRng,
        fmt::format("{} and restored the RNG \"{}\", but at {} it is not where run \"{}\" has it{}.",
                    opening(), moved_.front().key, show_update(runs_, update_), control_.name,
                    batch_too ? ", and the batch differs because of it" : ""),
        moved_);
    finding.remedy = remedy_for_moved_generator(trace_);
    return finding;
  }

  // A tied tensor shows under its first name only, so one that was split shows under another too.
  std::optional<Finding> lost_tie() const {
    const Moment* fresh = comparison_.expected.start;
    if (trace_.is_of_jax() || !trace_.start || !shows_weights(&*trace_.start) || !shows_weights(fresh))
      return std::nullopt;
    const Tree& known = fresh->state.at(kWeights);
    for (const auto& [key, leaf] : trace_.start->state.at(kWeights)) {
      if (known.contains(key)) continue;
      for (const auto& [other, initial] : known) {
        const Value* value = value_in(trace_.start->state, kWeights, other);
        if (value == nullptr || *value != std::get<Value>(leaf) || *value == std::get<Value>(initial))
          continue;
        Finding finding =
            finding_about(kWeights,
                          fmt::format("{} with {} and {} as two tensors, which run \"{}\" has as one.",
                                      opening(), other, key, control_.name),
                          {{Difference::Kind::kExtra, key, "is a copy of " + other}});
        finding.why = "Weights that were tied are trained apart from here on, or one of them not at all.";
        finding.remedy = "Copy into the existing tensors, or tie them again before the optimizer is built.";
        return finding;
      }
    }
    return std::nullopt;
  }

  Finding untrained_parameters(const Differences& gradients) const {
    Words names;
    for (const Difference& each : gradients) names.push_back(each.key);
    Finding finding = finding_about(kOptimizer,
                                    fmt::format("{}, and at {} its optimizer gets no gradient for {}.",
                                                opening(), show_update(runs_, update_), join_some(names)),
                                    gradients);
    finding.why = "These parameters are no longer trained.";
    finding.remedy =
        "Build the optimizer from the very tensors that the model uses after the load, and unfreeze those "
        "that an unbroken run has unfrozen by then.";
    return finding;
  }

  std::string what_it_got(const Difference* samples) const {
    const Tree batch = batch_of(actual(update_));
    for (std::int64_t other = 1; other <= std::ssize(comparison_.expected.steps); ++other) {
      if (!batch.empty() && compare(batch, batch_of(expected(other))).empty())
        return "the batch of " + show_update(runs_, other);
    }
    if (samples == nullptr) return fmt::format("another batch than in run \"{}\"", control_.name);
    const auto shown = [&](const Step& step) {
      const Value& indices = *value_in(step.inputs, kData, samples->key);
      return indices.as<std::string>() != nullptr ? *indices.as<std::string>() : indices.show();
    };
    return fmt::format("the samples {} instead of {}", shown(actual(update_)), shown(expected(update_)));
  }

  std::optional<Finding> data_finding() const {
    const Divergence* data = find_in(causes_, kData);
    if (data == nullptr) return std::nullopt;
    const std::string step = show_update(runs_, update_);
    const Difference* samples = find_key(data->differences, kSamplesKey);
    const bool made_by_a_generator =
        std::any_of(generators_.begin(), generators_.end(), [&](const Difference& each) {
          return has_samples() || (feeds_every_step(comparison_.expected, each.key) && !is_the_loaders(each));
        });
    // A batch may also be made by a model, as a discriminator's is.
    if (samples == nullptr && (made_by_a_generator || find_in(lost_, kWeights) != nullptr))
      return std::nullopt;
    if (samples != nullptr || !has_samples()) {
      return finding_about(
          kData,
          fmt::format("{}, and {} got {}. The data {} is not restored{}.", opening(), step,
                      what_it_got(samples), update_ == cut_ + 1 ? "position" : "order",
                      moved_.empty() ? ""
                                     : fmt::format(", and starting the loader again has moved the RNG \"{}\"",
                                                   moved_.front().key)),
          data->differences);
    }
    const bool has_workers = value_in(actual(update_).inputs, kData, kWorkersKey) != nullptr;
    Finding finding = finding_about(
        has_workers ? kRng : kData,
        fmt::format("{}, and {} got the right samples with other contents. {} is not restored.", opening(),
                    step,
                    has_workers ? "The RNG state of the loader's workers" : "Some state of the dataset"),
        data->differences);
    finding.remedy =
        "Derive each sample's augmentation from a seed, the epoch and its index, or save the dataset's "
        "state.";
    return finding;
  }

  bool follows_from_another(const Divergence& cause, Findings& findings) const {
    const auto reported = [&](Component component) {
      return first_about(findings, component) != findings.end();
    };
    if (reported(cause.component) || cause.component == kRng || cause.component == kData) return true;
    // The learning rates are kept in the optimizer, and a scheduler may set its momentum.
    if (cause.component == kSchedule) {
      return reported(kOptimizer) && find_in(lost_, kOptimizer) != nullptr &&
             std::all_of(cause.differences.begin(), cause.differences.end(),
                         [](const Difference& each) { return each.key.starts_with(kRateKey); });
    }
    if (cause.component == kOptimizer && cause.is_input())
      return reported(kSchedule) || find_in(causes_, kSchedule) != nullptr;
    return cause.component != kScaler && !findings.empty() &&
           (cause.component == kOther || cause.phase == Phase::kGradients);
  }

  const RankComparison& comparison_;
  const Lineage& runs_;
  const Record& control_;
  const Record& run_;
  const Record& saver_;
  const Trace& trace_;
  std::int64_t cut_;
  Divergences lost_;
  Divergences causes_;
  std::int64_t update_;     // the first that differs
  Differences generators_;  // that differ
  Differences moved_;
  bool data_comes_first_ = false;
};

}  // namespace

Findings explain_probed(const Ground& ground, const RankComparison& comparison, const Trial& trial) {
  return Explanation(ground, comparison, trial).make();
}

}  // namespace ckptcheck
