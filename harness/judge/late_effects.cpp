#include "harness/judge/late_effects.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/chance.h"

namespace ckptcheck {
namespace {

constexpr std::int64_t kFar = 1000;
constexpr std::int64_t kFirstFactor = 20;
constexpr std::int64_t kStepsForMoving = 5000;
constexpr int kMostLongerRuns = 4;
constexpr std::size_t kMostAdvances = 6;
constexpr std::int64_t kLead = 4;  // steps between an advance and its threshold

class Searcher {
 public:
  Searcher(const LateSearch& search, const Laboratory& laboratory)
      : search_(search), laboratory_(laboratory), affordable_(search.survey.affordable) {
    found_.reach = search.total;
    found_.is_over = search.survey.is_over;
    for (const Suspect& each : search.suspects) {
      found_.open.insert(each.path);
      for (const std::string& place : surveyed(search.survey, each.path, "tests")) related_.insert(place);
    }
    learn(search.survey);
  }

  LateEffects find() && {
    for (int made = 0; made < kMostLongerRuns && (goes_on() || may_have_missed()) && run_longer();) ++made;
    if (search_.restored.empty()) {
      advance();
      advance_to_the_last_phase();
    }
    return std::move(found_);
  }

 private:
  bool is_undecided() const { return !found_.lost && !found_.unrepeated && !found_.is_over; }
  bool goes_on() const { return is_undecided() && (!found_.open.empty() || found_.has_spread); }
  bool may_have_missed() const { return is_undecided() && search_.has_unread && !found_.is_far(); }

  void learn(const ExperimentResult& result) {
    const Value* rates = result.notes.find("rates");
    if (rates == nullptr) return;
    const Node notes(result.notes, "the probe's notes");
    rates_.clear();
    for (const Node& each : notes.fields_at("rates")) rates_[each.key()] = each.number();
    std::erase_if(found_.thresholds, [&](const Threshold& each) { return each.at > found_.reach; });
    for (Threshold& each : found_.thresholds) each.was_crossed = true;
    for (const Node& each : notes.items_at("thresholds"))
      found_.thresholds.push_back({each.at("place").text(), each.at("at").integer(), each.flag_at("is_guess"),
                                   each.flag_at("is_a_length")});
    std::ranges::stable_sort(found_.thresholds, {}, [&](const Threshold& each) {
      return std::tuple(!related_.contains(each.place), each.is_guess, each.at);
    });
  }

  std::int64_t wanted_steps() const {
    const bool moves = found_.has_spread || std::ranges::any_of(search_.suspects, [&](const Suspect& each) {
                         return each.moves && found_.open.contains(each.path);
                       });
    std::int64_t steps = moves ? kStepsForMoving : kStepsForFixed;
    if (!goes_on()) return kStepsForFixed;
    // Most gaps close or bite soon.
    if (found_.reach == search_.total) return std::min(steps, kFirstFactor * search_.total);
    for (const Threshold& each : found_.thresholds) {
      const std::int64_t beyond = each.at + (each.at / 4);
      if (!each.was_crossed && beyond <= affordable_ && (moves || related_.contains(each.place)))
        steps = std::max(steps, beyond);
    }
    return steps;
  }

  const ExperimentResult* run(const Experiment& resume) {
    const ExperimentResult* result = laboratory_.run(resume);
    if (result == nullptr || !result->impact.is_shown()) return result;
    Experiment again = resume;
    ++again.repeat;
    const std::int64_t cut = search_.cut + resume.skipped;
    const ExperimentResult* exact = exact_repeat_of(again, result->impact, cut, laboratory_);
    if (exact == nullptr) return result;
    // The case's own resume and the repeat have both been right in those steps.
    const bool is_noise = laboratory_.expects_noise && is_in_first_steps(result->impact, cut);
    if (!is_noise) found_.unrepeated = result->impact;
    return exact;
  }

  // A multiple of the tested total ends on a save, if that does.
  bool run_longer() {
    const std::int64_t wanted = (wanted_steps() + search_.total - 1) / search_.total * search_.total;
    const std::int64_t total = std::min(wanted, affordable_ / search_.total * search_.total);
    if (!laboratory_.can_set_total) return stopped_by("the trainer's command has no {total}");
    if (total < wanted && total < 2 * found_.reach) return stopped_by("a longer run would take too long");
    if (total <= found_.reach || (found_.is_far() && total <= kStepsForFixed)) return false;

    const Experiment longer{.kind = Experiment::Kind::kResume, .paths = search_.restored, .total = total};
    const ExperimentResult* result = run(longer);
    if (result == nullptr) return stopped_by("the budget for experiments ended");
    if (result->impact.is_shown()) return lose(longer, *result);
    if (result->impact.effect == Effect::kCrash) found_.crash = result->impact;
    if (result->impact.effect != Effect::kNone)
      return stopped_by(fmt::format("in a run of {} steps, {}", total, result->impact.detail));

    found_.reach = std::max(found_.reach, result->reach);
    found_.is_over = result->is_over;
    affordable_ = result->affordable;
    learn(*result);
    if (result->live) narrow(*result->live);
    return result->reach == total || stopped_by("the loss of a longer run is not finite");
  }

  // A difference may also have moved into another variable.
  void narrow(const Suspects& live) {
    const auto is_near = [](const std::string& a, const std::string& b) {
      return a == b || a.starts_with(b + "/") || b.starts_with(a + "/");
    };
    std::erase_if(found_.open, [&](const std::string& path) {
      return std::ranges::none_of(live, [&](const Suspect& each) { return is_near(each.path, path); });
    });
    found_.has_spread = !search_.suspects.empty() && std::ranges::any_of(live, [&](const Suspect& each) {
      return each.moves && !contains(search_.known, each.path);
    });
  }

  // Every count moves as far in both runs, so an offset responds alike, and a lost count does not.
  void advance() {
    std::size_t made = 0;
    for (std::size_t i = 0; i < found_.thresholds.size() && made < kMostAdvances && goes_on(); ++i) {
      const Threshold threshold = found_.thresholds[i];
      const bool is_worth_it = related_.contains(threshold.place) || !threshold.is_guess || !found_.is_far();
      if (threshold.was_crossed || threshold.is_a_length || !is_worth_it) continue;
      ++made;
      const Experiment moved = advanced_to(threshold.at);
      const ExperimentResult* result = moved.advance.empty() ? nullptr : run(moved);
      if (result != nullptr && result->impact.is_shown()) lose(moved, *result);
      if (result == nullptr || result->impact.effect != Effect::kNone) continue;
      for (Threshold& each : found_.thresholds)
        each.was_crossed = each.was_crossed || (each.at == threshold.at && !each.is_a_length);
    }
  }

  // Arithmetic may hide a number until late with no test at all, as min() does in a schedule that is flat
  // until its decay. Agreement there shows nothing about any other threshold.
  void advance_to_the_last_phase() {
    const auto step = Node(search_.survey.notes, "the probe's notes").find("near_the_end");
    const bool is_read = std::ranges::any_of(search_.suspects, [&](const Suspect& each) {
      const bool is_a_count_or_limit =
          each.moves ? each.expected.as<std::int64_t>() != nullptr : each.expected.is_number();
      return is_a_count_or_limit && found_.open.contains(each.path) &&
             !surveyed(search_.survey, each.path, "repeated").empty();
    });
    if (!step || step->integer() <= found_.reach || !is_read || !goes_on()) return;
    Experiment moved = advanced_to(step->integer());
    moved.total = std::min(moved.total, 2 * search_.total);  // the script's own end is still far
    const ExperimentResult* result = moved.advance.empty() ? nullptr : run(moved);
    if (result != nullptr && result->impact.is_shown()) lose(moved, *result);
  }

  Experiment advanced_to(std::int64_t step) const {
    Experiment moved{.kind = Experiment::Kind::kResume,
                     .total = laboratory_.can_set_total ? (step / search_.total + 4) * search_.total : 0,
                     .skipped = std::max<std::int64_t>(step - search_.cut - kLead, 1)};
    for (const auto& [path, rate] : rates_) {
      // Without a larger total, moving the step would only end the run.
      if (laboratory_.can_set_total || found_.open.contains(path))
        moved.advance[path] = std::llround(rate * double(moved.skipped));
    }
    return moved;
  }

  bool lose(const Experiment& experiment, const ExperimentResult& result) {
    found_.lost = {
        .resume = experiment, .impact = result.impact, .suspects = {found_.open.begin(), found_.open.end()}};
    return false;
  }

  bool stopped_by(std::string obstacle) {
    found_.obstacle = std::move(obstacle);
    return false;
  }

  const LateSearch& search_;
  const Laboratory& laboratory_;
  std::int64_t affordable_;
  std::set<std::string> related_;
  std::map<std::string, double> rates_;  // of the counts that grow, for each step
  LateEffects found_;
};

}  // namespace

bool LateEffects::is_far() const { return is_over || reach >= kFar; }

LateEffects find_late_effects(const LateSearch& search, const Laboratory& laboratory) {
  return Searcher(search, laboratory).find();
}

Words surveyed(const ExperimentResult& survey, const std::string& path, std::string_view key) {
  const Value* about = survey.notes.find("about");
  const Value* own = about != nullptr ? about->find(path) : nullptr;
  return own != nullptr ? Node(*own, "the probe's notes").texts_at(key) : Words{};
}

}  // namespace ckptcheck
