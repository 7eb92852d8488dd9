#include "harness/expect/history.h"

#include <algorithm>
#include <cmath>

#include "harness/compare/component.h"
#include "harness/expect/explain.h"
#include "harness/judge/harmless.h"

namespace ckptcheck {
namespace {

using enum Component;

// With `updates`, only so many, and the state after them.
History history_of(const Chain& chain, std::size_t rank, std::optional<std::size_t> updates) {
  History history;
  if (const auto& start = chain.front()->ranks().at(rank)->start) history.start = &*start;
  for (const RunResult* run : chain) {
    for (const Step& step : run->ranks().at(rank)->steps) history.steps.push_back(&step);
  }
  if (updates) {
    history.steps.resize(std::min(*updates, history.steps.size()));
    history.end = history.steps.empty() ? history.start : &history.steps.back()->after;
  } else if (const auto& end = chain.back()->ranks().at(rank)->end) {
    history.end = &*end;
  }
  return history;
}

// What arithmetic produces cannot be compared once anything that feeds it varies.
bool is_computed(const Divergence& each) {
  const Component part = each.component;
  return !each.is_input() && each.phase != Phase::kStart &&
         (part == kWeights || part == kBuffers || part == kOptimizer || part == kEma || part == kGradients);
}

std::string noise_label(const Divergence& where, const Difference& what) {
  const bool passing = where.phase == Phase::kEnd;
  return (passing ? "end " : "") + label_of(where.component, what.key);
}

Finding unrepeatable(const RunResult& control, const Divergences& noise, std::int64_t step) {
  const Divergence& first = noise.front();
  Finding finding = not_reproducible(
      control.name(), fmt::format("in {}, {}", describe(first.component), summarise(first.differences)),
      step);
  if (!control.is_probed()) return finding;
  Words streams;
  for (const Divergence& each : noise) {
    for (const Difference& difference : each.differences) {
      if (each.component == kRng && !contains(streams, difference.key)) streams.push_back(difference.key);
    }
  }
  if (first.phase == Phase::kStart) {
    finding.remedy = "The initial state differs: call torch.manual_seed before the model is built.";
  } else if (first.component == kData && streams.empty()) {
    finding.remedy =
        "The batches differ: seed the sampler's generator, and random and numpy.random if the dataset uses "
        "them. "
        "If its order comes from a set, set PYTHONHASHSEED under [env].";
  } else if (!first.is_input()) {
    finding.remedy =
        "The inputs agree and the arithmetic does not: call torch.use_deterministic_algorithms(True), or "
        "state "
        "rtol and atol in the trainer file.";
  } else if (!streams.empty()) {
    finding.remedy = "Seed every generator before the model and the loader are built.";
  }
  if (!streams.empty())
    finding.remedy += fmt::format(
        " These random streams are not seeded: {}. If training does not depend on one, list it under "
        "`ignore`, as \"rng/{}\".",
        join(streams), streams.front());
  finding.facts["unseeded"] = Value::list_of(streams);
  return finding;
}

}  // namespace

bool shows_weights(const Moment* moment) {
  return moment != nullptr && moment->state.contains(kWeights) && !moment->state.at(kWeights).empty();
}

void note_limits(const Moment* start, const State& end, std::set<Component> seen, const Tolerance& tolerance,
                 Verdict& verdict) {
  for (const auto& [component, tree] : end) {
    seen.insert(component);
    if (!is_compared(component, tolerance)) verdict.unobserved.emplace(name_of(component));
    if (start != nullptr && start->state.contains(component) &&
        compare(start->state.at(component), tree).empty()) {
      verdict.unchanged.emplace(name_of(component));
    }
  }
  for (const Component component : {kWeights, kOptimizer, kSchedule, kRng, kData}) {
    if (!seen.contains(component)) verdict.unobserved.emplace(name_of(component));
  }
}

void require_long_control(const RunResult& run, const RunResult& control) {
  if (control.plan->stop >= run.plan->stop) return;
  throw Error("the run \"{}\" stops at step {}, so it cannot judge \"{}\" up to step {}", control.name(),
              control.plan->stop, run.name(), run.plan->stop);
}

std::vector<HistoryCheck> history_checks(const Chain& chain, const Control& control,
                                         const Tolerance& tolerance, const Words& ignore) {
  for (const Chain* side : {&chain, &control.chain}) {
    for (const RunResult* run : *side) require_same_observer(*run, control.run());
  }
  std::vector<HistoryCheck> checks;
  for (std::size_t rank = 0; rank < control.run().ranks().size(); ++rank)
    checks.emplace_back(chain, control, rank, tolerance, ignore);
  return checks;
}

HistoryCheck::HistoryCheck(Chain chain, Control control, std::size_t rank, const Tolerance& tolerance,
                           Words ignore)
    : chain_(std::move(chain)),
      control_(std::move(control)),
      rank_(rank),
      tolerance_(tolerance),
      ignore_(std::move(ignore)),
      probed_(control_.run().is_probed()),
      actual_(history_of(chain_, rank, std::nullopt)) {
  const bool goes_on = control_.run().plan->stop > chain_.back()->plan->stop;
  const std::size_t updates = actual_.steps.size();
  // The probe's end is the process's, after whatever the script does last.
  if (goes_on && probed_) actual_ = history_of(chain_, rank, updates);
  expected_ = history_of(control_.chain, rank, goes_on ? std::optional(updates) : std::nullopt);
  exact_ = compared(actual_, {}, left_out_);
  found_ = exact_;
  if (tolerance_.is_bitwise()) return;
  std::erase_if(found_, [&](const Divergence& each) {
    return each.phase != Phase::kStart && !each.is_input() && !is_compared(each.component, tolerance_);
  });
  for (const Divergence& each : all_divergences(actual_, expected_, tolerance_)) {
    if (each.phase == Phase::kGradients) found_.push_back(each);
  }
  std::stable_sort(found_.begin(), found_.end(),
                   [](const Divergence& a, const Divergence& b) { return a.moment() < b.moment(); });
}

Divergences HistoryCheck::compared(const History& history, const Tolerance& tolerance,
                                   std::set<std::string>& left_out) const {
  Divergences found = all_divergences(history, expected_, tolerance);
  if (probed_) drop_harmless(found, history, expected_, ignore_, left_out);
  return found;
}

void HistoryCheck::repeat_control() {
  if (noise_) return;
  Chain again = control_.chain;
  again.back() = &control_.again();
  require_same_observer(*again.back(), control());
  if (again.back()->updates() != control().updates())
    throw Unproven(not_reproducible(control().name(), "they make different numbers of updates", 0));
  const bool is_whole = history_of(again, rank_, std::nullopt).steps.size() == expected_.steps.size() &&
                        control().plan->stop == chain_.back()->plan->stop;
  const History history =
      history_of(again, rank_, is_whole ? std::nullopt : std::optional(expected_.steps.size()));
  for (const Divergence& each : all_divergences(history, expected_)) {
    for (const Difference& difference : each.differences) unsettled_.insert(noise_label(each, difference));
  }
  std::set<std::string> unused;
  noise_ = compared(history, tolerance_, unused);
}

bool HistoryCheck::is_settled(Component component, const std::string& key) {
  repeat_control();
  return !unsettled_.contains(label_of(component, key));
}

Divergences HistoryCheck::causes() {
  if (found_.empty()) return {};
  repeat_control();
  // Under a tolerance, inputs that are computed from the model vary in any case.
  const bool training_varies = std::any_of(noise_->begin(), noise_->end(), [&](const Divergence& each) {
    return each.phase != Phase::kEnd &&
           (tolerance_.is_bitwise() || !each.is_input() || each.component == kRng);
  });
  Divergences causes = found_;
  drop_differences(causes, [&](const Divergence& where, const Difference& what) {
    if (where.phase == Phase::kGradients) return training_varies;
    return (is_computed(where) && training_varies) || unsettled_.contains(noise_label(where, what)) ||
           unsettled_.contains(label_of(where.component, what.key));
  });
  return earliest(causes);
}

void HistoryCheck::require_observed(std::set<Component>& seen) const {
  const auto unproven = [&](const std::string& what) {
    return Unproven(unobserved(fmt::format("The traces of runs \"{}\" and \"{}\" {}.", chain_.back()->name(),
                                           control().name(), what)));
  };
  std::optional<std::int64_t> blown_up;
  for (std::int64_t i = 0; i < std::ssize(actual_.steps); ++i) {
    const Step& step = *actual_.steps[i];
    const Step& other = *expected_.steps.at(i);
    Words lone = one_sided(step.inputs, other.inputs);
    if (step.loss.has_value() != other.loss.has_value()) lone.emplace_back("loss");
    if (!lone.empty() && (!probed_ || !exact_.empty()))
      throw unproven(fmt::format("do not both show {} at {}", join(lone), show_update(i + 1)));
    if (step.loss) {
      // A script may skip a step whose loss is not finite, and train on.
      const bool finite = std::isfinite(*step.loss);
      blown_up = finite && probed_ ? std::nullopt : finite || blown_up ? blown_up : std::optional(i + 1);
    }
    for (const auto& [component, tree] : step.inputs) seen.insert(component);
  }
  const auto has_loss = [](const Step* step) { return step->loss.has_value(); };
  const bool has_losses = probed_ ? std::any_of(actual_.steps.begin(), actual_.steps.end(), has_loss)
                                  : std::all_of(actual_.steps.begin(), actual_.steps.end(), has_loss);
  if (!has_losses && !tolerance_.is_bitwise())
    throw unproven("have no losses, which is all that a tolerance can judge");
  if (blown_up) throw Unproven(not_finite(control().name(), step_of(*blown_up)));
  if (!shows_weights(actual_.end) || !shows_weights(expected_.end))
    throw unproven("do not both show the weights at the end");
  if (const Words lone = one_sided(actual_.end->state, expected_.end->state); !lone.empty() && !probed_)
    throw unproven(fmt::format("do not both show {} at the end", join(lone)));
}

void HistoryCheck::conclude(Verdict& verdict) {
  const bool tolerated = !tolerance_.is_bitwise() && std::none_of(found_.begin(), found_.end(), is_computed);
  if (!found_.empty() && !tolerated) {
    repeat_control();
    const Divergences& noise = noise_->empty() ? found_ : *noise_;
    throw Unproven(unrepeatable(control(), noise, step_of(noise.front().step)));
  }
  for (const Divergence& each : found_) {
    if (!each.is_input()) continue;
    for (const Difference& difference : each.differences)
      left_out_.insert(label_of(each.component, difference.key));
  }
  std::set<Component> seen;
  require_observed(seen);
  State end = expected_.end->state;
  for (const std::string& name : one_sided(actual_.end->state, end)) {
    verdict.unobserved.insert(name);
    end.erase(*component_named(name));
  }
  note_limits(expected_.start, end, seen, tolerance_, verdict);
  verdict.ignored.insert(left_out_.begin(), left_out_.end());
}

std::int64_t HistoryCheck::step_of(std::int64_t update) const {
  for (const RunResult* run : chain_) {
    const std::int64_t made = run->updates();
    if (update <= made)
      return run->plan->start + (update <= 0 ? 0 : (update - 1) * run->plan->steps() / made + 1);
    update -= made;
  }
  return chain_.back()->plan->stop;
}

std::string HistoryCheck::show_update(std::int64_t update) const {
  const std::int64_t step = step_of(update);
  return step == update ? fmt::format("step {}", step) : fmt::format("update {} (step {})", update, step);
}

}  // namespace ckptcheck
