#include "harness/discover/resume_search.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/discover/observation.h"
#include "harness/discover/resume_candidates.h"
#include "harness/discover/resume_evidence.h"
#include "harness/discover/side_optimizers.h"
#include "harness/discover/step_lines.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

// What a trial showed, from the least to the most.
enum class Evidence {
  kFails,
  kReadsNothing,
  kFailsAfterReading,
  kStartsAgain,
  kLoadsOptimizer,
  kEndsSooner,
  kGoesOn
};

class Search {
 public:
  Search(Discovered& discovered, const Observed& observed, Trials& trials)
      : discovered_(discovered), observed_(observed), trials_(trials) {}

  void try_given(const Words& words) {
    const WayToResume way = by_appending(discovered_.command, words);
    for (std::size_t i = 0; i < usable_series() && !has_found(); ++i) {
      if (i == 0 || !placeholders_in(way.shown).empty()) attempt(way, i);
    }
    // The user has said that this resumes, so any other outcome is a fault for the cases to name.
    if (best_->evidence == Evidence::kFails) {
      give_up("no_way_to_resume",
              fmt::format("With {}, the command {} before it read a checkpoint.", way.shown,
                          best_->trial.run.exit.text()),
              "Correct --resume-with. In it, {checkpoint} stands for the path of the checkpoint.",
              &best_->trial.run);
    }
    accept();
  }

  void try_all() {
    constexpr std::size_t kMostTrials = 24;
    // If it resumes by itself, any option would seem to work.
    attempt({"the same command", as_pattern(discovered_.command), {}, true}, 0);
    std::vector<ProgramOption> options = observed_.sightings.options;
    if (script_that_drops_arguments(discovered_.command, discovered_.folder)) {
      std::erase_if(options, [](const ProgramOption& each) {
        return each.source != ProgramOption::Source::kEnvironment &&
               each.source != ProgramOption::Source::kConfig;
      });
    }
    std::ranges::move(shell_variables(discovered_.command, discovered_.folder), std::back_inserter(options));

    for (std::size_t i = 0; i < usable_series() && !has_found(); ++i) {
      std::vector<WayToResume> ways =
          resume_candidates(discovered_.command, options, shape_of(observed_.series[i]));
      // Only a path can lead to another series.
      if (i > 0) std::erase_if(ways, [](const WayToResume& way) { return !way.has("checkpoint"); });
      ways.resize(std::min(ways.size(), i == 0 ? kMostTrials : kMostTrials / 6));
      for (const WayToResume& way : ways) {
        if (!has_found() && trials_.seconds_left() > 0) attempt(way, i);
      }
    }
    try_with_companions(options);
    if (best_->evidence == Evidence::kLoadsOptimizer) try_with_a_start(options);
    if (!best_->resumes()) fail();
    accept();
  }

 private:
  struct Outcome {
    Evidence evidence;
    WayToResume way;
    std::size_t series;
    std::int64_t cut;
    Observed trial;
    std::set<std::size_t> read;  // the series whose files it has read
    LostValues lost;

    // A resume that loses its step is still the resume, if it is called so.
    bool resumes() const {
      return evidence == Evidence::kGoesOn || (evidence >= Evidence::kLoadsOptimizer && way.is_named_so);
    }
  };

  // A save may be several files, each with an option of its own, or the optimizer may be loaded only on
  // request. An option is kept only if the run then goes on, or starts with more of its parent's state.
  void try_with_companions(const std::vector<ProgramOption>& options) {
    constexpr std::ptrdiff_t kMostTrials = 8;
    if (best_->resumes() && best_->way.options.empty()) return;  // which is what a restarted job does
    const auto is_whole = [&] { return best_->evidence == Evidence::kGoesOn && best_->lost.all() == 0; };
    const std::size_t series = best_->series;
    const Words companions = companions_of(observed_.series[series], observed_.series);
    std::vector<WayToResume> ways;
    if (best_->way.is_named_so && !best_->way.options.empty())
      ways = with_a_companion(best_->way, options, companions);
    // If the files have one shape, the first option that was tried may have taken another's.
    for (const WayToResume& way : resume_candidates(discovered_.command, options, {})) {
      if (!companions.empty() && way.is_named_so && way.has("checkpoint") && way.options.size() == 1 &&
          way.shown != best_->way.shown)
        std::ranges::move(with_a_companion(way, options, companions), std::back_inserter(ways));
    }
    for (std::ptrdiff_t i = 0;
         i < std::min(kMostTrials, std::ssize(ways)) && !is_whole() && trials_.seconds_left() > 0; ++i) {
      Outcome outcome = try_out(ways[i], series);
      const bool is_worse = outcome.evidence < best_->evidence || outcome.lost.all() > best_->lost.all();
      if (is_worse || (outcome.evidence == best_->evidence && outcome.lost.all() == best_->lost.all()))
        continue;
      best_ = std::move(outcome);
      const std::vector<WayToResume> longer = with_a_companion(best_->way, options, companions);
      ways.insert(ways.begin() + i + 1, longer.begin(), longer.end());
    }
  }

  // A script may leave it to its user to say where a resume starts.
  void try_with_a_start(const std::vector<ProgramOption>& options) {
    const WayToResume loading = best_->way;
    const std::vector<WayToResume> ways = with_a_start(loading, options);
    for (const WayToResume& way : ways) {
      if (!has_found()) attempt(way, best_->series);
    }
    if (has_found() || ways.empty()) return;
    give_up(
        "no_way_to_resume",
        fmt::format("With {}, the command loads its checkpoint, but starts again at step 1.", loading.shown),
        fmt::format(
            "Have the script take its step from the checkpoint, or pass --resume-with words such as '{}'.",
            ways.front().shown));
  }

  bool has_found() const { return best_ && best_->evidence == Evidence::kGoesOn; }

  std::size_t usable_series() const {
    constexpr std::ptrdiff_t kMost = 3;
    return std::min(kMost, std::ranges::count_if(observed_.series, [&](const Series& each) {
                      return each.saves.begin()->first < observed_.sightings.steps;
                    }));
  }

  // The unchanged command has shown by then whether a second run chooses another folder.
  CheckpointShape shape_of(const Series& series) const {
    const std::string pattern = pattern_of(series, "/", {of_second_run_});
    CheckpointShape shape{fs::path(pattern).parent_path().string().find('*') != std::string::npos};
    for (const fs::path& file : series.files) {
      const fs::path& save = series.saves.begin()->second;
      if (series.is_folder && is_inside(file, save) && shape.members.size() < 2)
        shape.members.push_back(file.lexically_relative(save));
    }
    return shape;
  }

  // A late cut leaves few steps, which a fresh start could not be taken for.
  const Observed& parent_for(Discovered described) {
    const auto later = described.saves.lower_bound(described.total);
    const bool saves_again = later != described.saves.end() || described.saves.size() == 1;
    described.total = *std::prev(later, saves_again ? 1 : 2);
    described.stop_at_total = true;
    const auto key = std::pair(described.total, described.out);
    if (parents_.contains(key)) return parents_.at(key);

    const auto run = [&] {
      return trials_.fresh(described, "Running up to a save", [](const SoFar&) { return false; }, true);
    };
    Observed parent = run();
    if (!parent.run.exit.succeeded() && trials_.stop_forking()) parent = run();
    if (!parent.run.exit.succeeded()) {
      give_up("run_failed",
              fmt::format("The command {} when it was run a second time.", parent.run.exit.text()),
              "Read the log for what it needs that the first run used up.", &parent.run);
    }
    if (parents_.empty() && parent.run.updates() > 0) seeds_itself_ = seeds_itself(observed_.run, parent.run);
    return parents_.emplace(key, std::move(parent)).first->second;
  }

  // The series whose files a run has read, of those that its parent saved.
  std::set<std::size_t> series_read(const Sightings& seen, const RunResult* run,
                                    const Observed& parent) const {
    std::set<std::size_t> read;
    for (std::size_t i = 0; i < observed_.series.size(); ++i) {
      const Series* own = counterpart_of(observed_.series[i], parent.series);
      if (own != nullptr &&
          std::ranges::any_of(own->saves, [&](const auto& save) { return has_read(seen, run, save.second); }))
        read.insert(i);
    }
    return read;
  }

  Evidence evidence_of(const Observed& trial, bool has_read, const WayToResume& way, std::int64_t cut) const {
    const Sightings& fresh = observed_.sightings;
    if (!trial.run.exit.succeeded() && (!has_read || trial.sightings.steps == 0))
      return has_read ? Evidence::kFailsAfterReading : Evidence::kFails;
    if (!has_read) return Evidence::kReadsNothing;
    const std::int64_t steps = trial.sightings.steps;
    const bool has_ended = trial.ended_by_itself && trial.run.exit.succeeded() && !discovered_.stop_at_total;
    // A step that we have told it could be the wrong one.
    const bool goes_on = way.is_told_its_step ? !has_ended && counts_on_exactly(trial.sightings, fresh, cut)
                                              : counts_on(trial.sightings, fresh, cut);
    if (goes_on || (has_ended && steps == fresh.steps - cut)) return Evidence::kGoesOn;
    if (has_ended && way.is_named_so && steps > 0 && steps < fresh.steps) return Evidence::kEndsSooner;
    return loads_optimizer(trial.run, observed_.run) ? Evidence::kLoadsOptimizer : Evidence::kStartsAgain;
  }

  static std::string outcome_of(Evidence evidence, const Observed& trial) {
    const RunResult& run = trial.run;
    if (evidence >= Evidence::kEndsSooner) return "read the checkpoint, and went on from it";
    if (evidence >= Evidence::kStartsAgain && trial.sightings.steps == 0)
      return "read the checkpoint, but did not train";
    if (evidence >= Evidence::kStartsAgain) return "read the checkpoint, but started again at step 1";
    if (evidence == Evidence::kReadsNothing) return "read no checkpoint";
    std::string last = log_tail(run.log(), 1);
    std::erase(last, '\n');
    return fmt::format("{}{}: {}", evidence == Evidence::kFails ? "" : "read the checkpoint, and ",
                       run.exit.text(), shortened(last, 160));
  }

  Outcome try_out(const WayToResume& way, std::size_t series) {
    Discovered described = discovered_;
    choose_checkpoint(described, observed_, observed_.series[series], {of_second_run_});
    const Observed& parent = parent_for(described);
    const Series* own = counterpart_of(observed_.series[series], parent.series);
    if (own != nullptr) described.checkpoint = pattern_of(*own, described.out);

    const std::int64_t cut = parent.sightings.steps;
    described.resume = way;
    described.total += cut;
    described.stop_at_total = true;
    Observed trial = trials_.resumed(described, parent, [&](const SoFar& so_far) {
      const Sightings& seen = so_far.sightings;
      // A script may load its checkpoint only once it has warmed up.
      if (seen.warm_up_steps == 0 && seen.steps <= observed_.sightings.warm_up_steps) return false;
      const bool may_resume =
          !series_read(seen, nullptr, parent).empty() || counts_on(seen, observed_.sightings, cut);
      // The first trial's save shows whether a second run chooses another folder.
      const bool has_saved = !so_far.saves.empty() && seen.steps > *so_far.saves.begin();
      return may_resume ? has_saved && discovered_.stop_at_total
                        : !seen.counters.empty() && (best_ || has_saved);
    });

    std::set<std::size_t> read = series_read(trial.sightings, &trial.run, parent);
    // A script may load the save before the number that it is given, and must then be given the next.
    const bool picks_by_number =
        !way.has("checkpoint") && way.has("number") && own != nullptr && read.contains(series);
    const bool took_another =
        picks_by_number && !has_read(trial.sightings, &trial.run, own->saves.rbegin()->second);
    const Evidence evidence = evidence_of(trial, !read.empty() && !took_another, way, cut);
    discovered_.tried.push_back(
        {series == 0 ? way.shown : fmt::format("{} on {}", way.shown, described.checkpoint),
         took_another ? "read an older checkpoint" : outcome_of(evidence, trial)});
    const LostValues lost = values_lost(trial.run, parent.run);
    return {evidence, way, series, cut, std::move(trial), std::move(read), lost};
  }

  void attempt(const WayToResume& way, std::size_t series) {
    Outcome outcome = try_out(way, series);
    if (!best_) of_second_run_ = outcome.trial.series;
    if (!way.has("checkpoint") && !outcome.read.empty() && *outcome.read.begin() < usable_series())
      outcome.series = *outcome.read.begin();
    if (!best_ ||
        std::pair(outcome.evidence, way.is_named_so) > std::pair(best_->evidence, best_->way.is_named_so))
      best_ = std::move(outcome);
  }

  void describe(Discovered& described, const Outcome& outcome) const {
    std::vector<Series> of_resume = outcome.trial.series;
    const std::int64_t start = outcome.evidence >= Evidence::kEndsSooner ? outcome.cut : 0;
    for (Series& each : of_resume) {
      for (const auto& [step, path] : std::exchange(each.saves, {})) each.saves.emplace(start + step, path);
    }
    // A run with another seed may name its folder otherwise, although its resume stays in it.
    OtherRuns others{of_resume};
    for (const auto& [key, parent] : parents_) others.push_back(parent.series);
    choose_checkpoint(described, observed_, observed_.series[outcome.series], others);
    hide_outputs(described, observed_);
  }

  void accept() {
    describe(discovered_, *best_);
    discovered_.resume = best_->way;
    discovered_.seeds_itself = seeds_itself_;
    const Sightings& resumed = best_->trial.sightings;
    discovered_.saves_before_its_step = begins_one_step_early(resumed, observed_.sightings, best_->cut);
    std::ranges::move(find_side_optimizers(observed_.sightings, observed_.series[best_->series], resumed),
                      std::back_inserter(discovered_.side_optimizers));
    if (discovered_.wants_others) try_other_series();
  }

  // Whether the way that was found takes this series for a checkpoint in its own right.
  bool is_resumed_from(const Outcome& outcome) const {
    if (!outcome.read.contains(outcome.series)) return false;
    // A script that picks the file itself is meant to go on from it, unless it is one of several in a save.
    if (!outcome.way.has("checkpoint"))
      return !best_->read.contains(outcome.series) || !outcome.read.contains(best_->series);
    const bool has_other_weights =
        observed_.series[outcome.series].is_saved_with(observed_.series[best_->series]) &&
        outcome.lost.weights > best_->lost.weights;  // such as an EMA
    return outcome.resumes() && !has_other_weights;
  }

  // A second stage, or the save at each epoch's end, may have its own code to save and to load.
  void try_other_series() {
    constexpr std::size_t kMostTrials = 4;
    constexpr double kRunsForOne = 10;
    const Series& chosen = observed_.series[best_->series];
    const Discovered alone = discovered_;
    std::size_t trials = 0;
    for (std::size_t i = 0; i < observed_.series.size(); ++i) {
      const Series& series = observed_.series[i];
      const auto& [first, path] = *series.saves.begin();
      const bool is_an_export =
          chosen.has_optimizer && !series.has_optimizer && first <= chosen.saves.rbegin()->first;
      if (i == best_->series || first >= observed_.sightings.steps || is_an_export ||
          (series.is_saved_with(chosen) && (best_->read.contains(i) || !best_->way.has("checkpoint") ||
                                            is_a_copy(series, chosen, observed_))))
        continue;
      Discovered other = alone;
      const bool is_best =
          contains(words_in(path.lexically_relative(chosen.saves.begin()->second).string()), "best");
      if (!is_best && trials_.seconds_left() > kRunsForOne * observed_.seconds_training &&
          trials++ < kMostTrials) {
        if (const Outcome outcome = try_out(best_->way, i); is_resumed_from(outcome)) {
          describe(other, outcome);
          discovered_.others.push_back(std::move(other));
          continue;
        }
      }
      choose_checkpoint(other, observed_, series, {of_second_run_});
      discovered_.not_resumed.push_back(other.out / other.checkpoint);
    }
  }

  [[noreturn]] void fail() const {
    const std::string message =
        fmt::format("The command saves {}, but no way was found to make it go on from there.",
                    discovered_.short_path(discovered_.out / discovered_.checkpoint));
    const WayToResume& way = best_->way;
    if (best_->evidence >= Evidence::kFailsAfterReading && way.is_named_so) {
      const bool fails = best_->evidence == Evidence::kFailsAfterReading;
      give_up("no_way_to_resume", message,
              fmt::format("If {} is meant to resume, it is broken: it {}. Otherwise pass --resume-with the "
                          "words that do resume.",
                          way.shown,
                          fails ? "fails after it reads the checkpoint"
                                : "restores neither the step nor the optimizer"),
              fails ? &best_->trial.run : nullptr);
    }
    if (const auto script = script_that_drops_arguments(discovered_.command, discovered_.folder))
      give_up("no_way_to_resume", message,
              fmt::format("Add \"$@\" to the line of {} that trains, so that options reach the script.",
                          *script));
    give_up("no_way_to_resume", message,
            trials_.seconds_left() > 0 ? "Pass the words that resume it, as in --resume-with '--resume "
                                         "{checkpoint}'. If the script has no code "
                                         "that loads its checkpoint, add that first."
                                       : "The time ran out. Raise --budget, or pass the words that resume "
                                         "it, as in --resume-with '--resume {checkpoint}'.");
  }

  Discovered& discovered_;
  const Observed& observed_;
  Trials& trials_;
  std::map<std::pair<std::int64_t, fs::path>, Observed> parents_;  // by their cuts and their output folders
  std::vector<Series> of_second_run_;
  std::optional<bool> seeds_itself_;
  std::optional<Outcome> best_;
};

}  // namespace

void find_resume(Discovered& discovered, const Observed& observed, Trials& trials,
                 const std::optional<Words>& given) {
  Search search(discovered, observed, trials);
  given ? search.try_given(*given) : search.try_all();
}

}  // namespace ckptcheck
