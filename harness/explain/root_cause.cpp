#include "harness/explain/root_cause.h"

#include <algorithm>

#include "harness/case/matrix.h"
#include "harness/expect/explain.h"
#include "harness/explain/advice.h"
#include "harness/judge/harmless.h"
#include "harness/judge/lost_state.h"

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
  Explanation(HistoryCheck& check, std::size_t link, std::int64_t cut, Divergences lost, Divergences causes)
      : check_(check),
        run_(*check.chain()[link]),
        saver_(*check.chain()[link - 1]),
        trace_(*run_.ranks().at(check.rank())),
        cut_(cut),
        lost_(std::move(lost)),
        causes_(std::move(causes)),
        update_(causes_.empty() ? cut + 1 : causes_.front().step) {}

  Findings make() && {
    if (auto error = stop_changed_the_rate(); error && lost_.empty()) return {*error};
    sort_streams();
    const std::optional<Finding> data = data_finding();
    Findings findings = explain_losses(lost_, run_, saver_, check_.rank());
    // A loader that starts again draws its order, which moves a stream that was restored correctly.
    const bool own_cause =
        !data || (has_samples() && std::any_of(moved_.begin(), moved_.end(), [&](const Difference& each) {
                    return !trace_.steps.empty() && trace_.steps.front().draws(each.key, "between");
                  }));
    if (!moved_.empty() && own_cause && find_in(lost_, kRng) == nullptr) findings.push_back(moved_stream());
    if (data) findings.insert(data_comes_first_ ? first_about(findings, kRng) : findings.end(), *data);
    for (const Divergence& each : causes_) {
      if (follows_from_another(each, findings)) continue;
      const bool untrained =
          each.component == kGradients &&
          std::all_of(each.differences.begin(), each.differences.end(),
                      [](const Difference& one) { return one.kind == Difference::Kind::kMissing; });
      if (auto tie = each.component == kGradients ? lost_tie() : std::nullopt) findings.push_back(*tie);
      findings.push_back(untrained ? untrained_parameters(each.differences)
                                   : explain(each, check_, run_.name()));
    }
    return findings;
  }

 private:
  static Findings::iterator first_about(Findings& findings, Component component) {
    return std::find_if(findings.begin(), findings.end(),
                        [&](const Finding& each) { return each.component == component; });
  }

  const Step& actual(std::int64_t update) const { return *check_.actual().steps.at(update - 1); }
  const Step& expected(std::int64_t update) const { return *check_.expected().steps.at(update - 1); }
  bool has_samples() const { return value_in(actual(update_).inputs, kData, kSamplesKey) != nullptr; }

  // A stream that only a loader draws from is part of the data's position, as a shuffle buffer's is.
  bool is_the_loaders(const Difference& stream) const {
    const auto& steps = check_.expected().steps;
    return std::none_of(steps.begin(), steps.end(), [&](const Step* step) {
      return step != steps.front() && (step->draws(stream.key, "step") || step->draws(stream.key, "between"));
    });
  }

  std::string opening() const {
    return fmt::format("Run \"{}\" resumed after step {}", run_.name(), run_.plan->start);
  }

  Finding finding_about(Component component, std::string message, const Differences& differences) const {
    Finding finding = about_component("diverged", std::move(message), component, differences, run_);
    finding.step = check_.step_of(update_);
    return finding;
  }

  // The rate was restored as it was saved, but the unbroken run never has it there.
  std::optional<Finding> stop_changed_the_rate() const {
    const Divergence* schedule = update_ == cut_ + 1 && cut_ > 0 ? find_in(causes_, kSchedule) : nullptr;
    const Difference* rate = schedule != nullptr ? find_key(schedule->differences, kRateKey) : nullptr;
    const std::optional<Moment>& end = saver_.ranks().at(check_.rank())->end;
    const Value* saved = rate != nullptr && end ? value_in(end->state, kSchedule, rate->key) : nullptr;
    if (saved == nullptr || *saved != *value_in(actual(update_).inputs, kSchedule, rate->key))
      return std::nullopt;
    for (std::int64_t update = cut_; update > 0; --update) {
      const Value* last = value_in(expected(update).inputs, kSchedule, rate->key);
      if (last != nullptr && *last == *saved)
        return std::nullopt;  // it was saved before the scheduler's step
      if (last != nullptr) break;
    }
    return differs_before_cut(saver_, check_.control().name(), "after it, " + rate->text(),
                              saver_.plan->stop);
  }

  // A stream that is drawn from only now and then counts once it explains a difference.
  Differences suspected_streams() {
    if (causes_.empty() || causes_.front().phase == Phase::kEnd || update_ <= cut_) return {};
    if (find_in(causes_, kData) == nullptr && find_in(causes_, kOther) == nullptr &&
        causes_.front().is_input())
      return {};
    Differences streams;
    for (const Divergence& each :
         compare_states(actual(update_).inputs, expected(update_).inputs, update_, Phase::kBatch)) {
      if (each.component == kRng) streams = each.differences;
    }
    std::erase_if(streams, [&](const Difference& stream) {
      bool drawn = false;
      for (std::int64_t update = cut_ + 1; update <= update_; ++update)
        drawn = drawn || expected(update).draws(stream.key);
      return !drawn || stream.kind != Difference::Kind::kValues || !check_.is_settled(kRng, stream.key);
    });
    return streams;
  }

  // Into those that were never restored, and those that were and have moved since.
  void sort_streams() {
    const Divergence* known = find_in(causes_, kRng);
    const Divergence* lost = find_in(lost_, kRng);
    streams_ = known != nullptr ? known->differences : suspected_streams();
    const auto are_the_loaders = [&](const Divergence* found) {
      return found == nullptr || std::all_of(found->differences.begin(), found->differences.end(),
                                             [&](const Difference& each) { return is_the_loaders(each); });
    };
    data_comes_first_ = are_the_loaders(known) && are_the_loaders(lost);
    if (lost != nullptr) {
      streams_.insert(streams_.end(), lost->differences.begin(), lost->differences.end());
      return;
    }
    Differences never_set;
    for (const Difference& each : streams_)
      (was_restored(each.key, trace_, *saver_.ranks().at(check_.rank())) ? moved_ : never_set)
          .push_back(each);
    if (!never_set.empty()) lost_.push_back({cut_, Phase::kStart, kRng, never_set});
  }

  Finding moved_stream() const {
    const bool batch_too = find_in(causes_, kData) != nullptr;
    Finding finding = finding_about(
        kRng,
        fmt::format(
            "{} and restored the random stream \"{}\", but at {} it is not where run \"{}\" has it{}.",
            opening(), moved_.front().key, check_.show_update(update_), check_.control().name(),
            batch_too ? ", and the batch differs because of it" : ""),
        moved_);
    finding.remedy = remedy_for_moved_stream(trace_);
    return finding;
  }

  // A tied tensor shows under its first name only, so one that was split shows under another too.
  std::optional<Finding> lost_tie() const {
    const Moment* fresh = check_.expected().start;
    if (!trace_.start || !shows_weights(&*trace_.start) || !shows_weights(fresh)) return std::nullopt;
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
                                      opening(), other, key, check_.control().name()),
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
                                                opening(), check_.show_update(update_), join_some(names)),
                                    gradients);
    finding.why = "These parameters are no longer trained.";
    finding.remedy =
        "Build the optimizer from the very tensors that the model uses after the load, and unfreeze those "
        "that an unbroken run has unfrozen by then.";
    return finding;
  }

  std::string what_it_got(const Difference* samples) const {
    const Tree batch = batch_of(actual(update_));
    for (std::int64_t other = 1; other <= std::ssize(check_.expected().steps); ++other) {
      if (!batch.empty() && compare(batch, batch_of(expected(other))).empty())
        return "the batch of " + check_.show_update(other);
    }
    if (samples == nullptr) return fmt::format("another batch than in run \"{}\"", check_.control().name());
    return fmt::format("the samples {} instead of {}",
                       plain_text(*value_in(actual(update_).inputs, kData, samples->key)),
                       plain_text(*value_in(expected(update_).inputs, kData, samples->key)));
  }

  std::optional<Finding> data_finding() const {
    const Divergence* data = find_in(causes_, kData);
    if (data == nullptr) return std::nullopt;
    const std::string step = check_.show_update(update_);
    const Difference* samples = find_key(data->differences, kSamplesKey);
    const bool made_by_a_stream = std::any_of(streams_.begin(), streams_.end(), [&](const Difference& each) {
      return has_samples() || (feeds_every_step(check_.expected(), each.key) && !is_the_loaders(each));
    });
    // A batch may also be made by a model, as a discriminator's is.
    if (samples == nullptr && (made_by_a_stream || find_in(lost_, kWeights) != nullptr)) return std::nullopt;
    if (samples != nullptr || !has_samples()) {
      return finding_about(
          kData,
          fmt::format("{}, and {} got {}. The data {} is not restored{}.", opening(), step,
                      what_it_got(samples), update_ == cut_ + 1 ? "position" : "order",
                      moved_.empty()
                          ? ""
                          : fmt::format(", and starting the loader again has moved the random stream \"{}\"",
                                        moved_.front().key)),
          data->differences);
    }
    const bool has_workers = value_in(actual(update_).inputs, kData, kWorkersKey) != nullptr;
    Finding finding = finding_about(
        has_workers ? kRng : kData,
        fmt::format("{}, and {} got the right samples with other contents. {} is not restored.", opening(),
                    step,
                    has_workers ? "The random state of the loader's workers" : "Some state of the dataset"),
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
    // The rates are kept in the optimizer, and a scheduler may set its momentum.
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

  HistoryCheck& check_;
  const RunResult& run_;
  const RunResult& saver_;
  const Trace& trace_;
  std::int64_t cut_;
  Divergences lost_;
  Divergences causes_;
  std::int64_t update_;  // the first that differs
  Differences streams_;  // that differ
  Differences moved_;
  bool data_comes_first_ = false;
};

}  // namespace

Findings explain_probed(HistoryCheck& check, std::size_t link, std::int64_t cut, Divergences lost,
                        Divergences causes) {
  return Explanation(check, link, cut, std::move(lost), std::move(causes)).make();
}

}  // namespace ckptcheck
