#include "harness/judge/acquittal.h"

#include <algorithm>

namespace ckptcheck {
namespace {

using Kind = Experiment::Kind;
using enum Disposition;

enum class Response { kUnknown, kSilent, kSilentNearby, kSteers };

class Court {
 public:
  Court(const ExperimentResult& survey, const LateEffects& late, const Laboratory& laboratory)
      : survey_(survey), late_(late), laboratory_(laboratory) {}

  // As a group first. Only what is `wanted` is then told apart.
  void perturb(const Words& paths, const Words& wanted) {
    const ExperimentResult* result = paths.empty() ? nullptr : laboratory_.run({Kind::kPerturb, paths});
    if (result == nullptr) return;
    if (result->impact.effect == Effect::kNone) return note_silence(*result, Response::kSilent);
    if (paths.size() == 1) {
      if (result->impact.effect != Effect::kUnclear) responses_[paths.front()] = Response::kSteers;
      return;
    }
    if (wanted.size() < paths.size()) return perturb(wanted, wanted);
    const Words a(paths.begin(), paths.begin() + std::ssize(paths) / 2);
    const Words b(paths.begin() + std::ssize(a), paths.end());
    perturb(a, a);
    perturb(b, b);
  }

  // A loss of a million trips any guard against divergence, and overflows a perplexity.
  void nudge(const std::string& path) {
    if (responses_[path] != Response::kSteers) return;
    const ExperimentResult* result = laboratory_.run({Kind::kNudge, {path}});
    if (result != nullptr && result->impact.effect == Effect::kNone)
      note_silence(*result, Response::kSilentNearby);
  }

  void rule_on(const Suspect& suspect) {
    const Response response = responses_[suspect.path];
    Ruling ruling = ruling_on(suspect, response);
    ruling.is_listed = suspect.moves;
    // A gap that is a multiple of a period is harmless at this cut only.
    if (ruling.disposition == kInert && (response == Response::kSilent || !suspect.moves) &&
        surveyed(survey_, suspect.path, "periods").empty())
      acquittals.lasting.insert(suspect.path);
    acquittals.rulings.emplace(suspect.path, std::move(ruling));
  }

  Acquittals acquittals;

 private:
  void note_silence(const ExperimentResult& result, Response response) {
    for (const std::string& path : Node(result.notes, "the probe's notes").texts_at("perturbed"))
      responses_[path] = response;
    for (const std::string& key : result.copies) acquittals.copies.insert(family_of(key));
  }

  static std::string short_place(const std::string& place) { return place.substr(place.rfind('/') + 1); }

  // Giving it the control's value changes a run that was exact, so something else had made up for it.
  bool is_made_up_for(const Suspect& suspect) const {
    const ExperimentResult* result = laboratory_.run({Kind::kResume, {suspect.path}});
    return result != nullptr && result->impact.is_shown();
  }

  Ruling ruling_on(const Suspect& suspect, Response response) const {
    if (!late_.open.contains(suspect.path)) {
      if (late_.has_spread && !late_.is_far()) {
        return {kUnproven,
                fmt::format("it is equal again by step {}, but other values differ by then, and no more "
                            "steps could be compared",
                            late_.reach)};
      }
      return {kInert,
              fmt::format("it is equal again by step {}, and the runs agree until then", late_.reach)};
    }

    const Words tests = surveyed(survey_, suspect.path, "tests");
    std::int64_t crossed = 0;
    for (const Threshold& each : late_.thresholds) {
      if (!contains(tests, each.place) || late_.is_over) continue;
      if (each.was_crossed) crossed = std::max(crossed, each.at);
      if (each.was_crossed || each.is_guess) continue;
      const std::string where = each.place == suspect.path ? "" : " at " + short_place(each.place);
      return {kUnproven,
              fmt::format("it may first act{} near step {}, which no experiment reached", where, each.at)};
    }

    std::string agree = fmt::format("the runs agree for {} steps", late_.reach);
    if (late_.is_over) agree = "the runs agree until training stops";
    if (crossed > late_.reach) agree += fmt::format(", and with their counts moved to step {}", crossed);
    const std::string obstacle = late_.obstacle.empty() ? "" : "; " + late_.obstacle;
    const Words waits = surveyed(survey_, suspect.path, "waits");
    const bool was_tried = late_.is_far() || crossed > 0;
    if (!waits.empty() && !was_tried)
      return {kUnproven,
              fmt::format("its read at {} has not run yet{}", short_place(waits.front()), obstacle)};
    if (!suspect.moves && (late_.is_far() || survey_.notes.find("about") != nullptr))
      return {kInert, "it never changes in training, and " + agree};

    if (response == Response::kSilent)
      return {kInert, "changing it alters neither the training nor any saved weights, and " + agree};
    const bool is_a_count = crossed > 0 && suspect.expected.as<std::int64_t>() != nullptr;
    if (response == Response::kSilentNearby && is_a_count) response = Response::kSteers;
    if (response == Response::kSilentNearby && late_.is_far())
      return {kInert, "only a value far from its own alters the training, and " + agree};
    if (response == Response::kSteers && (was_tried || is_made_up_for(suspect)))
      return {kEquivalent, "changing it alters the run, but its real difference does not: " + agree};
    if (late_.is_far()) return {kInert, agree + " while it differs"};
    return {kUnproven, fmt::format("{}, and only {} steps could be compared{}",
                                   response == Response::kUnknown ? "no experiment could change it"
                                                                  : "training reads it",
                                   late_.reach, obstacle)};
  }

  const ExperimentResult& survey_;
  const LateEffects& late_;
  const Laboratory& laboratory_;
  std::map<std::string, Response> responses_;
};

}  // namespace

Acquittals acquit(const Suspects& suspects, const ExperimentResult& survey, const LateEffects& late,
                  const Laboratory& laboratory, bool needs_copies) {
  Words paths;
  Words open;
  for (const Suspect& each : suspects) {
    if (each.moves || needs_copies) paths.push_back(each.path);
    if (needs_copies || (each.moves && late.open.contains(each.path))) open.push_back(each.path);
  }
  Court court(survey, late, laboratory);
  court.perturb(paths, open);
  for (const std::string& path : open) court.nudge(path);
  for (const Suspect& each : suspects) court.rule_on(each);
  return std::move(court.acquittals);
}

}  // namespace ckptcheck
