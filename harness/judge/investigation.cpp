#include "harness/judge/investigation.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/acquittal.h"
#include "harness/judge/census_differences.h"
#include "harness/judge/chance.h"
#include "harness/judge/impact.h"
#include "harness/judge/late_events.h"
#include "harness/judge/logs.h"
#include "harness/judge/noise.h"
#include "harness/judge/noise_bounds.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using enum Disposition;

bool is_a_resume(const Trial& trial) {
  return trial.question == Question::kContinues && trial.runs.size() > 1 && !trial.is_resharded();
}

class Investigation {
 public:
  Investigation(const Trial& trial, const Policy& policy, const Laboratory& laboratory, Judgement& judgement)
      : trial_(trial),
        policy_(policy),
        laboratory_(laboratory),
        judgement_(judgement),
        versions_(trial.whole().censuses.front()->versions) {}

  void hold() {
    const Impact impact = impact_of(judgement_, trial_);
    const bool is_judged = judgement_.status() == Status::kPass || judgement_.status() == Status::kFail;
    if (!is_judged || (impact.effect != Effect::kNone && !impact.is_shown())) return;
    if (impact.is_shown()) {
      if (doubt_if_not_repeated(impact, trial_, laboratory_, judgement_)) return;
      if (!was_chance({Experiment::Kind::kResume})) verify(impact);
    } else if (can_compare_live_state(trial_.last(), trial_.whole())) {
      settle();
      if (laboratory_.period > 0 && judgement_.status() == Status::kPass) cut_later();
    }
    // With a total, the run before the cut is made again too, in which the event may have been.
    if (judgement_.culprits.empty() && !was_chance({Experiment::Kind::kResume}) && laboratory_.can_set_total)
      was_chance({.kind = Experiment::Kind::kResume, .total = trial_.whole().stop});
  }

 private:
  // What is left once declarations, the launch and the second control have had their say.
  Suspects sift(Suspects differences, Rulings& rulings) const {
    Lineage repeats = judgement_.is_noisy ? repeats_under_one_seed(trial_) : Lineage{};
    if (trial_.granted.contains(Request::kSecondControl))
      repeats.push_back(trial_.granted.at(Request::kSecondControl));
    Words unsettled;
    for (const Record* repeat : repeats)
      std::ranges::copy(paths_of(live_differences(*repeat, trial_.whole())), std::back_inserter(unsettled));
    std::erase_if(differences, [&](const Suspect& each) {
      const std::optional<Ruling> ruling = excuse(each, contains(unsettled, each.path));
      if (ruling) rulings.add(each.variable(), *ruling);
      return ruling.has_value();
    });
    return differences;
  }

  std::optional<Ruling> excuse(const Suspect& suspect, bool controls_differ) const {
    if (const auto excuse = excuse_for(suspect, policy_, versions_))
      return Ruling{excuse->is_declared ? kDeclared : kLaunch, excuse->evidence, false};
    // Noisy controls may round to the same float by chance.
    if (!controls_differ)
      return judgement_.is_noisy && is_within_noise(suspect) ? excuse_if_carried_over(suspect) : std::nullopt;
    if (suspect.is_a("rng"))
      return Ruling{kInert, "this RNG is not seeded, and two unbroken runs train alike all the same", false};
    // What follows the hash seed in a container may act later, as a vocabulary does.
    const bool is_scalar =
        !suspect.is_a("tensor") && !suspect.is_a("list") && !suspect.is_a("dict") && !suspect.is_a("set");
    if (judgement_.is_noisy && (!is_scalar || (suspect.moves && suspect.expected.is_number())))
      return excuse_under_noise(suspect);
    if (suspect.moves && suspect.expected.is_number() && may_vary_within_a_tolerance()) {
      if (!compare({{"", suspect.actual}}, {{"", suspect.expected}}, policy_.tolerance).empty())
        return std::nullopt;
      return Ruling{kNoisy, "it is within the tolerance", false};
    }
    if (!is_scalar && policy_.tolerance.is_bitwise()) return std::nullopt;
    return Ruling{is_scalar ? kIncidental : kNoisy, "it differs between two unbroken runs too", false};
  }

  // Then a best score differs between the controls whether or not the resume has lost it.
  bool may_vary_within_a_tolerance() const {
    if (policy_.tolerance.is_bitwise() || !trial_.granted.contains(Request::kSecondControl)) return false;
    const auto& losses = trial_.granted.at(Request::kSecondControl)->metrics;
    return losses.empty() || first_gap(losses, trial_.whole().metrics, {}).has_value();
  }

  bool is_within_noise(const Suspect& suspect) const {
    if (suspect.actual.as<double>() == nullptr || suspect.expected.as<double>() == nullptr ||
        !judgement_.noise)
      return false;
    const double size = std::abs(suspect.expected.number());
    const double level = judgement_.noise->losses.value_or(Noise::Level{}).noise;
    const Distance distance{std::abs(suspect.actual.number() - suspect.expected.number()), level * size, size,
                            0x1p-20 * size};
    return std::isfinite(size) && Limits::of_losses(false).fit(distance) == Fit::kWithin;
  }

  std::optional<Ruling> excuse_if_carried_over(const Suspect& suspect) const {
    const ExperimentResult* listed = laboratory_.run({Experiment::Kind::kResume});
    if (listed == nullptr || !contains(listed->carried_over(), suspect.path)) return std::nullopt;
    return Ruling{kNoisy, "the resumed run starts with the bits that were saved, or makes it anew", false};
  }

  // That the controls differ in it too excuses nothing, since a lost best score or momentum is as noisy as a
  // restored one.
  std::optional<Ruling> excuse_under_noise(const Suspect& suspect) const {
    if (is_within_noise(suspect)) return Ruling{kNoisy, "it is within the noise of the loss", false};
    return excuse_if_carried_over(suspect);
  }

  bool was_chance(const Experiment& again) { return doubt_if_chance(again, laboratory_, judgement_); }

  Found find(const Search& search) const { return find_culprits(search, laboratory_, policy_, versions_); }

  void convict(const Found& found) {
    judgement_.remains = found.remains;
    if (found.exact != nullptr) judgement_.restored = found.paths;
    for (const Culprit& culprit : found.culprits) {
      judgement_.culprits.push_back(culprit);
      if (!culprit.values.front().is_unit())
        judgement_.rulings.add(culprit.values.front().variable(),
                               {kLost, "with it restored, the resume is exact"});
    }
  }

  std::optional<LateEffects> look_further(const Suspects& suspects, const Suspects& differences,
                                          const Words& restored) {
    survey_ = laboratory_.run({Experiment::Kind::kSurvey, paths_of(suspects)});
    if (survey_ == nullptr) return std::nullopt;
    return find_late_effects({suspects, *survey_, trial_.whole().stop, trial_.last().start, restored,
                              paths_of(differences), !judgement_.unread.empty()},
                             laboratory_);
  }

  void verify(const Impact& impact) {
    Search search{.impact = impact};
    for (const Ground& ground : judgement_.grounds) {
      for (const Divergences* list : {&ground.lost, &ground.causes}) {
        for (const Divergence& each : *list) search.likely.insert(each.component);
      }
    }
    // Optax computes its learning rates where no trace sees them.
    if (trial_.whole().is_probed() && trial_.whole().trace->is_of_jax())
      search.likely.insert({Component::kOptimizer, Component::kSchedule, Component::kBuffers});
    const Found found = find(search);
    convict(found);
    if (found.exact == nullptr || !found.exact->live || contains(found.paths, kBatchesPath)) return;

    // One loss must not hide another that acts later.
    Rulings unused;
    Suspects others = sift(*found.exact->live, unused);
    std::erase_if(others,
                  [&](const Suspect& each) { return !each.moves || laboratory_.inert.contains(each.path); });
    const auto late = others.empty() ? std::nullopt : look_further(others, *found.exact->live, found.paths);
    if (late && late->lost) {
      if (const Found further = find(*late->lost); further.exact != nullptr) convict(further);
    }
  }

  void settle() {
    Suspects differences = live_differences(trial_.last(), trial_.whole());
    if (trial_.whole().censuses.front()->notes.find("saves_after_its_loop") != nullptr)
      look_in_the_loop(differences);
    const Words copies = lost_copies(judgement_);
    Suspects suspects = sift(differences, judgement_.rulings);
    std::erase_if(suspects, [&](const Suspect& each) {
      const auto known = laboratory_.inert.find(each.path);
      if (known == laboratory_.inert.end() || !copies.empty()) return false;
      judgement_.rulings.add(each.variable(), {kInert, known->second + ", in another case", each.moves});
      return true;
    });
    if (!copies.empty()) add_what_differed_at_the_cut(suspects);
    judgement_.unread = unread_variables();
    if (suspects.empty() && judgement_.unread.empty()) return;

    const std::optional<LateEffects> late = look_further(suspects, differences, {});
    if (!late && suspects.empty()) return;
    if (!late) return leave_unproven(suspects, "the budget for experiments ended");
    if (late->lost) return follow(*late->lost, suspects);
    if (late->unrepeated) {
      return leave_unproven(suspects,
                            fmt::format("a longer resume differs at step {}, but not when it is made again",
                                        late->unrepeated->step));
    }
    if (late->crash)
      return leave_unproven(suspects,
                            "a longer resume fails where an unbroken run does not: " + late->crash->detail);
    if (!judgement_.unread.empty() && late->reach > trial_.whole().stop)
      judgement_.inert[key_of_unread()] = fmt::format("the runs agree for {} steps", late->reach);
    if (!suspects.empty())
      conclude(suspects, acquit(suspects, *survey_, *late, laboratory_, !copies.empty()), copies);
  }

  // Under this key, later cases with the same cuts learn that a longer resume has agreed.
  std::string key_of_unread() const {
    std::string key = "<unread>";
    for (const Record* run : trial_.runs) key += fmt::format(" {}", run->start);
    return key;
  }

  // These may differ unseen, which only a longer resume can show. One would also outgrow a declared
  // tolerance.
  Words unread_variables() const {
    if (!laboratory_.can_set_total || laboratory_.inert.contains(key_of_unread()) ||
        !policy_.tolerance.is_bitwise())
      return {};
    std::set<std::string> variables;
    for (const std::string& path : unread_paths(trial_.last(), trial_.whole())) {
      if (!excuse_for({path}, policy_, versions_)) variables.insert(Suspect{path}.variable());
    }
    return {variables.begin(), variables.end()};
  }

  // The variables of a function that has returned were in no look. In an experiment, each step has its end.
  void look_in_the_loop(Suspects& differences) {
    const Experiment again{.kind = Experiment::Kind::kResume, .total = trial_.whole().stop};
    const ExperimentResult* result = laboratory_.run(again);
    if (result == nullptr || !result->live) {
      judgement_.unobserved.emplace("live state");
      return;
    }
    for (const Suspect& each : *result->live) {
      if (!contains(paths_of(differences), each.path)) differences.push_back(each);
    }
  }

  // An earlier checkpoint may hold a value that has since become equal.
  void add_what_differed_at_the_cut(Suspects& suspects) const {
    const ExperimentResult* listed = laboratory_.run({Experiment::Kind::kResume});
    Rulings unused;
    for (const Suspect& each :
         sift(listed != nullptr ? listed->live.value_or(Suspects{}) : Suspects{}, unused)) {
      const bool is_a_value = !each.is_unit() && each.same_as().empty();
      if (is_a_value && each.moves && !contains(paths_of(suspects), each.path)) suspects.push_back(each);
    }
  }

  void follow(const Search& lost, const Suspects& suspects) {
    const Found found = find(lost);
    // Moved counts may be in a state that no run reaches, so only a verified cause makes that a FAIL.
    if (found.exact == nullptr && !lost.resume.advance.empty()) {
      return leave_unproven(
          suspects, fmt::format("with their counts moved to step {}, the runs differ", lost.impact.step));
    }
    convict_of_late_effect(found, lost.impact);
    std::ranges::copy_if(suspects, std::back_inserter(judgement_.suspects), [&](const Suspect& each) {
      return found.exact == nullptr && each.moves && contains(lost.suspects, each.path);
    });
  }

  void convict_of_late_effect(const Found& found, const Impact& impact) {
    convict(found);
    judgement_.late = impact;
    judgement_.grounds.insert(judgement_.grounds.begin(),
                              {.kind = Kind::kLostLater, .run = trial_.runs.size() - 1, .step = impact.step});
  }

  // A stated tolerance or noise would leave open what made the runs differ.
  void cut_later() {
    if (judgement_.is_noisy || !policy_.tolerance.is_bitwise()) return;
    const LateEvents events = cut_after_late_events(
        {trial_.whole().stop, trial_.last().start, paths_of(live_differences(trial_.last(), trial_.whole())),
         std::bind_front(&Investigation::find, this)},
        laboratory_);
    for (const LateEvent& each : events.untested)
      judgement_.notes.insert(
          fmt::format("No cut was tested after the branch at {}, which is first taken near step {}.",
                      each.place(), each.step));
    for (const auto& [variable, event] : events.harmless)
      judgement_.rulings.add(variable,
                             {kInert, fmt::format("a resume after {} loses it, and trains alike, also past "
                                                  "the script's next branches",
                                                  event.place())});
    if (!events.lost) return;
    judgement_.event = events.lost->event;
    if (events.lost->found.culprits.empty()) {
      const Impact& impact = events.lost->impact;
      return leave_unproven(events.lost->suspects,
                            impact.is_shown() ? fmt::format("the resumed run differs at step {}", impact.step)
                                              : "the resume fails: " + impact.detail);
    }
    convict_of_late_effect(events.lost->found, events.lost->impact);
  }

  void conclude(const Suspects& suspects, Acquittals acquittals, const Words& copies) {
    Suspects unproven;
    for (const Suspect& each : suspects) {
      Ruling& ruling = acquittals.rulings.at(each.path);
      if (policy_.measures_noise && ruling.disposition == kEquivalent && !each.expected.is_number())
        ruling = {kUnproven, "training reads it, and the noise may hide what its difference does"};
      judgement_.rulings.add(each.variable(), ruling);
      if (ruling.disposition == kUnproven) unproven.push_back(each);
      if (acquittals.lasting.contains(each.path)) judgement_.inert[each.path] = ruling.evidence;
    }

    const auto is_cleared = [&](const std::string& key) {
      return unproven.empty() && contains(copies, key) && acquittals.copies.contains(family_of(key));
    };
    for (Ground& ground : judgement_.grounds)
      std::erase_if(ground.differences, [&](const Difference& each) { return is_cleared(each.key); });
    std::erase_if(judgement_.grounds, [](const Ground& each) { return each.differences.empty(); });
    for (const std::string& key : copies) {
      if (is_cleared(key))
        judgement_.rulings.replace(key, {kInert, "it follows from live state that steers nothing"});
    }

    if (const Words left = lost_copies(judgement_); !left.empty()) {
      const Ground& first = judgement_.grounds.front();
      convict(find(
          {.impact = {Effect::kFiles, first.step, first.file.empty() ? "the last checkpoint" : first.file},
           .copies = left,
           .suspects = paths_of(suspects)}));
    } else if (!unproven.empty()) {
      add_unproven(unproven, acquittals.rulings.at(unproven.front().path).evidence);
    }
  }

  void leave_unproven(const Suspects& suspects, const std::string& evidence) {
    for (const Suspect& each : suspects) judgement_.rulings.add(each.variable(), {kUnproven, evidence});
    add_unproven(suspects, evidence);
  }

  void add_unproven(const Suspects& suspects, const std::string& evidence) {
    if (!judgement_.grounds.empty()) return;
    judgement_.suspects = suspects;
    judgement_.grounds.push_back(
        {.kind = Kind::kUnproven, .run = trial_.runs.size() - 1, .detail = evidence});
  }

  const Trial& trial_;
  const Policy& policy_;
  const Laboratory& laboratory_;
  Judgement& judgement_;
  const Value& versions_;
  const ExperimentResult* survey_ = nullptr;
};

void note_limits_of_census(const Trial& trial, Judgement& judgement) {
  for (const Record* run : {&trial.last(), &trial.whole()}) {
    for (const auto& census : run->censuses) {
      for (const std::string& path : census->left_out) judgement.left_out.insert(Suspect{path}.variable());
      for (const auto& [hook, reason] : census->unhooked)
        judgement.notes.insert(fmt::format("The probe could not install {}: {}.", hook, reason));
      if (!census->failure.empty())
        judgement.notes.insert(fmt::format("The census met an error: {}.", census->failure));
    }
  }
  if (trial.last().steps() == 0 || can_compare_live_state(trial.last(), trial.whole())) return;
  if (trial.whole().is_probed()) judgement.unobserved.emplace("live state");

  // The traces only show that these have not acted yet.
  for (const auto& [key, ruling] : judgement.rulings.all()) {
    if (!ruling.is_provisional || !ruling.is_listed || !judgement.grounds.empty()) continue;
    judgement.suspects = {{.path = "/" + key}};
    judgement.grounds.push_back(
        {.kind = Kind::kUnproven,
         .run = trial.runs.size() - 1,
         .detail = "the runs have no census of one moment, so no experiment could be made"});
  }
}

}  // namespace

bool has_suspects(const Trial& trial, const Policy& policy) {
  if (!is_a_resume(trial)) return false;
  return std::ranges::any_of(live_differences(trial.last(), trial.whole()), [&](const Suspect& each) {
    return !excuse_for(each, policy, trial.whole().censuses.front()->versions);
  });
}

void investigate(const Trial& trial, const Policy& policy, const Laboratory& laboratory,
                 Judgement& judgement) {
  if (!is_a_resume(trial)) return;
  note_limits_of_census(trial, judgement);
  if (!trial.whole().censuses.empty() && !trial.last().censuses.empty())
    Investigation(trial, policy, laboratory, judgement).hold();
}

}  // namespace ckptcheck
