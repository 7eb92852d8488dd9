#include "harness/judge/late_events.h"

#include <algorithm>

namespace ckptcheck {
namespace {

using Kind = Experiment::Kind;

constexpr std::size_t kMostEvents = 4;
constexpr std::size_t kMostLaterSteps = 2;
constexpr std::int64_t kLead = 3;  // a count may be tested before or after it is raised
// A branch on the epoch may be taken at the end of that epoch, or at the start of the next.
constexpr std::int64_t kPeriodsToHappen = 2;

// The census does not list these, and no unit is known to be constant.
bool is_a_setting(const Suspect& suspect) {
  return suspect.path == kFrozenPath || (suspect.is_unit() && suspect.component == Component::kSchedule);
}

// Whether the resumed run has the value of a run that has not met the event.
bool is_undone(const Suspect& resumed, const Suspects& changed) {
  const auto found = std::ranges::find(changed, resumed.path, &Suspect::path);
  return found != changed.end() && found->expected == resumed.actual;
}

class Searcher {
 public:
  Searcher(const EventSearch& search, const Laboratory& laboratory)
      : search_(search), laboratory_(laboratory), period_(laboratory.period) {}

  LateEvents find() && {
    const ExperimentResult* survey = laboratory_.run({Kind::kEvents});
    if (survey == nullptr || survey->notes.find("events") == nullptr) return {};
    std::size_t tried = 0;
    for (const LateEvent& event : read_events({survey->notes, "the probe's notes"})) {
      if (found_.lost && !found_.lost->found.culprits.empty()) break;
      if (!is_tested(event) && (++tried > kMostEvents || !test(event))) found_.untested.push_back(event);
    }
    return std::move(found_);
  }

 private:
  // Those that happen once come first, since the others mostly evaluate or save.
  std::vector<LateEvent> read_events(const Node& notes) {
    for (const Node& each : notes.fields_at("gains")) gains_[each.key()] = each.integer();
    if (const auto end = notes.find("end")) end_ = end->integer();
    std::multimap<std::pair<bool, std::int64_t>, LateEvent> ordered;
    for (const Node& each : notes.items_at("events")) {
      for (const Node& step : each.items_at("steps")) steps_.insert(step.integer());
      const LateEvent event{each.at("file").text(), each.at("line").integer(),
                            each.items_at("steps").at(0).integer()};
      if (event.step + period_ < end_)
        ordered.emplace(std::pair(each.flag_at("is_periodic"), event.step), event);
    }
    std::vector<LateEvent> events;
    for (const auto& [order, event] : ordered) events.push_back(event);
    return events;
  }

  bool is_tested(const LateEvent& event) const {
    return std::ranges::any_of(tested_starts_, [&](std::int64_t start) {
      return start + kLead <= event.step && event.step + (kPeriodsToHappen * period_) <= start + search_.cut;
    });
  }

  // Whole periods leave the saves and the epochs where they were.
  Experiment::HeadStart skipping(std::int64_t most) const {
    const std::int64_t periods = std::max<std::int64_t>(most, 0) / period_;
    Experiment::HeadStart start{.steps = periods * period_};
    for (const auto& [path, gain] : periods > 0 ? gains_ : Counts{}) start.counts[path] = gain * periods;
    return start;
  }

  Experiment resume_after(Experiment::HeadStart start) const {
    return {.kind = Kind::kResume, .total = search_.total, .head_start = std::move(start)};
  }

  // False if that leaves it open.
  bool test(const LateEvent& event) {
    const Experiment::HeadStart start = skipping(std::min(event.step - kLead, end_ - search_.total - 1));
    if (start.steps == 0 || event.step > start.steps + search_.cut) return false;
    const ExperimentResult* control = laboratory_.run({.kind = Kind::kEvents, .head_start = start});
    if (control == nullptr || !control->live) return false;
    Suspects changed = *control->live;
    std::erase_if(changed, [](const Suspect& each) { return each.moves && !is_a_setting(each); });
    if (!changed.empty() && !cut_after(event, resume_after(start), changed)) return false;
    tested_starts_.insert(start.steps);
    return true;
  }

  bool cut_after(const LateEvent& event, const Experiment& resume, const Suspects& changed) {
    const ExperimentResult* result = laboratory_.run(resume);
    if (result == nullptr || result->impact.effect == Effect::kUnclear) return false;
    if (result->impact.effect != Effect::kCrash && !has_kept_its_counts(*result)) return false;
    if (result->impact.effect != Effect::kNone)
      return is_exact_short_of(event, resume.head_start.steps) &&
             blame(event, resume, result->impact, changed);

    Suspects undone = *result->live;
    std::erase_if(undone, [&](const Suspect& each) {
      return !is_undone(each, changed) || each.actual == "absent" || contains(search_.known, each.path);
    });
    for (const Experiment& further : undone.empty() ? std::vector<Experiment>{} : going_on(resume)) {
      const ExperimentResult* later = laboratory_.run(further);
      if (later == nullptr || later->impact.effect >= Effect::kCrash) return false;
      if (later->impact.is_shown()) return blame(event, further, later->impact, changed);
    }
    for (const Suspect& each : undone) found_.harmless.emplace(each.variable(), event);
    return true;
  }

  // A resume may take its step from something that was not moved, such as the length of a history.
  bool has_kept_its_counts(const ExperimentResult& result) const {
    return result.live && std::ranges::none_of(*result.live, [&](const Suspect& each) {
             return gains_.contains(each.path) && !contains(search_.known, each.path);
           });
  }

  // A head start alone makes a sound resume differ if that replays the steps, or an earlier event.
  bool is_exact_short_of(const LateEvent& event, std::int64_t skipped) const {
    Experiment::HeadStart start = skipping(event.step - kLead - search_.total);
    const bool meets_another = steps_.upper_bound(start.steps) != steps_.lower_bound(skipped + kLead);
    if (start.steps == 0 || meets_another) return false;
    const ExperimentResult* result = laboratory_.run(resume_after(std::move(start)));
    return result != nullptr && result->impact.effect == Effect::kNone;
  }

  // What one event has changed may be read only by the next.
  std::vector<Experiment> going_on(const Experiment& resume) const {
    std::vector<Experiment> further;
    const std::int64_t cut = resume.head_start.steps + search_.cut;
    const std::int64_t steps = (kPeriodsToHappen + 2 + (kLead / period_)) * period_;
    for (auto step = steps_.upper_bound(cut); step != steps_.end() && further.size() < kMostLaterSteps;
         ++step) {
      const Experiment::HeadStart skipped = skipping(*step - kLead - cut);
      if (cut + skipped.steps + steps >= end_) break;
      Experiment& next = further.emplace_back(resume);
      next.total = search_.cut + steps;
      next.advance = skipped.counts;
      next.skipped = skipped.steps;
    }
    return further;
  }

  bool blame(const LateEvent& event, Experiment resume, const Impact& impact, const Suspects& changed) {
    LossAtEvent loss{event, impact};
    if (impact.is_shown())
      loss.found = search_.find_culprits({std::move(resume), impact, {}, {}, paths_of(changed)});
    const bool is_the_events = std::ranges::all_of(loss.found.culprits, [&](const Culprit& each) {
      return std::ranges::any_of(each.values,
                                 [&](const Suspect& value) { return is_undone(value, changed); });
    });
    if (loss.found.culprits.empty() || !is_the_events) {
      // A `for` loop whose variable was moved outlasts its range, and a resumed one does not.
      if (impact.effect == Effect::kStopping) return false;
      if (found_.lost) return true;
      loss = {event, impact, {}, changed};
    }
    found_.lost = std::move(loss);
    return true;
  }

  using Counts = std::map<std::string, std::int64_t>;

  const EventSearch& search_;
  const Laboratory& laboratory_;
  std::int64_t period_;
  std::int64_t end_ = INT32_MAX;             // of the script's loop
  Counts gains_;                             // in each period
  std::set<std::int64_t> steps_;             // at which any branch is taken for the first or a further time
  std::set<std::int64_t> tested_starts_{0};  // the steps of each head start that has served
  LateEvents found_;
};

}  // namespace

LateEvents cut_after_late_events(const EventSearch& search, const Laboratory& laboratory) {
  return Searcher(search, laboratory).find();
}

}  // namespace ckptcheck
