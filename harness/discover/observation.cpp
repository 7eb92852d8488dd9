#include "harness/discover/observation.h"

#include <algorithm>
#include <ranges>

#include "harness/discover/length.h"
#include "harness/discover/step_lines.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

constexpr std::size_t kWantedSaves = 5;
constexpr std::int64_t kShortRun = 300;  // steps, up to which a quick run is watched to its end
constexpr std::int64_t kLongRun = 2000;

// Whether a resume can be tested in the second epoch, with a later save to compare.
bool covers_second_epoch(const Sightings& seen, const std::set<std::int64_t>& saves) {
  if (!seen.has_epochs) return true;
  return !seen.epoch_ends.empty() &&
         std::distance(saves.upper_bound(*seen.epoch_ends.begin()), saves.end()) >= 2;
}

// The longer it has taken, the less is enough. Each case will train as long again.
bool has_seen_enough(const SoFar& so_far, double budget) {
  const Sightings& seen = so_far.sightings;
  const std::size_t saves = so_far.saves.size();
  const double share = so_far.seconds_training / budget;
  const bool is_covered = covers_second_epoch(seen, so_far.saves);
  return (saves >= kWantedSaves && share > 1.0 / 150 && seen.steps > (is_covered ? kShortRun : kLongRun)) ||
         (saves >= 3 && share > (is_covered ? 1.0 / 60 : 1.0 / 30)) || (saves >= 2 && share > 1.0 / 10) ||
         so_far.seconds > budget / 3 ||
         (so_far.seconds > budget / 30 && !seen.had_torch && find_step_lines(seen));
}

// The innermost folder that existed, since one that a run makes may have another name in the next run.
fs::path existing_folder_of(fs::path path) {
  std::error_code absent;
  do {
    path = path.parent_path();
  } while (!fs::is_directory(path, absent));
  return path;
}

fs::path output_folder(const Discovered& discovered, const Series& series) {
  const fs::path& save = series.saves.begin()->second;
  return is_inside(save, discovered.folder) && save != discovered.folder ? discovered.folder
                                                                         : existing_folder_of(save);
}

std::vector<fs::path> real_matches(const fs::path& pattern) {
  fs::path fixed = pattern.parent_path();
  while (fixed.string().find_first_of("*{") != std::string::npos) fixed = fixed.parent_path();
  return CheckpointPattern(pattern.lexically_relative(fixed), {}).paths_in(fixed);
}

bool hides_any(const fs::path& pattern, const std::vector<fs::path>& files) {
  return std::ranges::any_of(real_matches(pattern), [&](const fs::path& match) {
    return std::ranges::any_of(files, [&](const fs::path& file) { return is_inside(file, match); });
  });
}

// What an earlier run of the same command would have left: its checkpoints, their markers and its logs.
Words patterns_of_outputs(const Discovered& discovered, const Observed& observed) {
  Words patterns;
  const auto add = [&](const std::string& pattern) {
    if (!contains(patterns, pattern)) patterns.push_back(pattern);
  };
  for (const Series& each : observed.series) {
    const fs::path root = output_folder(discovered, each);
    add(root / replaced(pattern_of(each, root), "{step}", "{number}"));
  }
  for (const SeenWrite& write : observed.sightings.writes) {
    const auto holds_it = [&](const Series& each) { return each.holds(write.path); };
    const auto is_beside = [&](const Series& each) {
      return is_inside(write.path, output_folder(discovered, each));
    };
    if (std::error_code absent; write.step > 0 && fs::exists(fs::symlink_status(write.path, absent)) &&
                                std::ranges::none_of(observed.series, holds_it) &&
                                std::ranges::any_of(observed.series, is_beside))
      add(with_braces_doubled(write.path.native()));
  }
  return patterns;
}

// For a run that did not train: an earlier one may have finished here, or left a folder that it refuses.
Words suspects_of_stopping(const Discovered& discovered, const Observed& observed) {
  Words suspects;
  const auto add = [&](const std::string& pattern) {
    if (!contains(suspects, pattern) && !contains(discovered.hide, pattern)) suspects.push_back(pattern);
  };
  for (const fs::path& read : std::views::reverse(observed.sightings.reads)) {
    if (!looks_like_state(read, read)) continue;
    const bool is_in_project = is_inside(read.parent_path(), discovered.folder);
    const fs::path top = is_in_project
                             ? discovered.folder / *read.lexically_relative(discovered.folder).begin()
                             : read.parent_path();
    add(top == read || is_inside(discovered.folder, top) ? read.parent_path() / pattern_like(read.filename())
                                                         : top);
  }
  const std::string tail = log_tail(observed.run.log(), 3);
  for (std::string_view word : split_after(tail, " \n'\"()[]:,")) {
    word.remove_suffix(word.find_last_of(" \n'\"()[]:,.") == word.size() - 1 ? 1 : 0);
    std::error_code absent;
    const fs::path named = fs::weakly_canonical(discovered.folder / word, absent);
    if (tail.find("exist") != std::string::npos && !is_inside(discovered.folder, named) &&
        fs::is_directory(named, absent))
      add(named);
  }
  constexpr std::size_t kMost = 3;
  suspects.resize(std::min(suspects.size(), kMost));
  return suspects;
}

class Observer {
 public:
  Observer(Discovered& discovered, Trials& trials)
      : discovered_(discovered), trials_(trials), budget_(trials.seconds_left()) {}

  Observed observe() {
    Observed observed = watch();
    if (observed.series.empty() && observed.ended_by_itself && !find_step_lines(observed.sightings)) {
      for (const std::string& suspect : suspects_of_stopping(discovered_, observed)) {
        if (observed.series.empty() && !find_step_lines(observed.sightings)) try_hiding({suspect}, observed);
      }
    }
    if (const std::optional<StepLines> lines = find_step_lines(observed.sightings)) {
      discovered_.step_line = lines->place;
      discovered_.line_after_save = lines->after_save;
      observed = watch();
    }
    end_before_a_cleanup(observed);

    // With an old checkpoint out of sight, a run may write what it did not before, such as a new best.
    for (int round = 0; round < 3; ++round) {
      Words existing = patterns_of_outputs(discovered_, observed);
      std::erase_if(existing, [&](const std::string& each) { return is_hidden(each); });
      if (existing.empty() || !try_hiding(existing, observed)) break;
    }
    return observed;
  }

 private:
  Observed watch() {
    return trials_.fresh(discovered_, "Watching the command",
                         [this](const SoFar& so_far) { return has_seen_enough(so_far, budget_); });
  }

  // A run may remove its checkpoint once it has finished, as Keras's BackupAndRestore does.
  void end_before_a_cleanup(Observed& observed) {
    if (!observed.ended_by_itself) return;
    for (const Series& each : find_series(observed.sightings, [](const fs::path&) { return fs::path(); })) {
      if (each.saves.size() < 3 || counterpart_of(each, observed.series) != nullptr) continue;
      Discovered sooner = discovered_;
      sooner.total = std::prev(each.saves.lower_bound(observed.sightings.steps))->first;
      sooner.stop_at_total = true;
      Observed again = trials_.fresh(sooner, "Watching the command", [](const SoFar&) { return false; });
      if (counterpart_of(each, again.series) == nullptr) return;
      discovered_ = std::move(sooner);
      observed = std::move(again);
      return;
    }
  }

  bool is_hidden(const std::string& pattern) const {
    return std::ranges::all_of(real_matches(pattern), [&](const fs::path& path) {
      return std::ranges::any_of(discovered_.hide,
                                 [&](const std::string& each) { return hides_any(each, {path}); });
    });
  }

  // The script may need the files, as when it starts from another run's weights.
  bool try_hiding(const Words& patterns, Observed& observed) {
    const Words before = discovered_.hide;
    discovered_.hide.insert(discovered_.hide.end(), patterns.begin(), patterns.end());
    Observed again = watch();
    const bool trains = !again.series.empty() || find_step_lines(again.sightings) ||
                        again.sightings.steps > observed.sightings.steps;
    if (trains) observed = std::move(again);
    if (!trains) discovered_.hide = before;
    return trains;
  }

  Discovered& discovered_;
  Trials& trials_;
  double budget_;
};

void require_a_run(const Discovered& discovered, const Observed& observed) {
  const RunResult& run = observed.run;
  if (run.exit.kind == Exit::Kind::kNotStarted) {
    give_up("not_started", fmt::format("\"{}\" {}.", discovered.command.front(), run.exit.text()),
            "Give the command after --, as you would type it in this folder.");
  }
  if (!run.exit.succeeded() && (observed.series.empty() || observed.series.front().saves.size() < 3)) {
    const std::string tail = log_tail(run.log(), 40);
    const bool needs_the_hub =
        tail.find("OfflineMode") != std::string::npos || tail.find("offline mode") != std::string::npos;
    give_up(
        "run_failed",
        fmt::format("The command {} after {}.", run.exit.text(), counted(observed.sightings.steps, "step")),
        needs_the_hub
            ? "The Hugging Face Hub is offline during a check. Run the command once to fill the cache, and "
              "turn off any push."
            : "Correct the command, and check it again.",
        &run);
  }
  if (observed.sightings.steps_began_again || run.blind) {
    give_up("not_observed",
            fmt::format("The command's training could not be followed: {}.",
                        run.blind.value_or("it trains more than once")),
            "Check a command that trains one model, in one process for each rank.", &run);
  }
}

void require_a_save(const Observed& observed) {
  const Sightings& seen = observed.sightings;
  if (seen.steps == 0) {
    give_up(
        "no_checkpoint",
        fmt::format(
            "The command was not seen to train {}: no Python process stepped an optimizer or saved in a "
            "loop.",
            observed.ended_by_itself ? "before it ended" : fmt::format("in {:.0f} s", observed.seconds())),
        observed.ended_by_itself
            ? "If an earlier run has finished here, give the command another output folder. For a trainer "
              "that is not in Python, write a trainer file."
            : "Use less data, or raise --budget. For a trainer that is not in Python, write a trainer file.",
        &observed.run);
  }
  const auto is_early = [&](const Series& each) { return each.saves.begin()->first < seen.steps; };
  if (std::ranges::any_of(observed.series, is_early)) return;
  const std::string steps = counted(seen.steps, "step");
  give_up("no_checkpoint",
          !observed.series.empty()
              ? fmt::format("The command saves only after the last of its {}, so there is nothing to resume.",
                            steps)
          : observed.ended_by_itself
              ? fmt::format("The command ended after {}, and saved no checkpoint.", steps)
              : fmt::format("The command made {} in {:.0f} s, and saved no checkpoint.", steps,
                            observed.seconds()),
          advice_on_saving(seen, observed.ended_by_itself));
}

// A run that is stopped ends with a save. It goes on beyond the saves that the cuts need while that is quick.
std::int64_t total_for(const Observed& observed, const Series& series) {
  constexpr double kQuick = 2;
  const Sightings& seen = observed.sightings;
  std::set<std::int64_t> saves;
  for (const auto& [step, path] : series.saves) {
    const bool is_needed =
        saves.size() < kWantedSaves || (!seen.epoch_ends.empty() && !covers_second_epoch(seen, saves));
    const bool is_quick =
        step <= kShortRun && observed.seconds_training * double(step) < kQuick * double(seen.steps);
    if ((is_needed || is_quick) && (step < seen.steps || observed.run.exit.succeeded())) saves.insert(step);
  }
  return saves.size() > 1 ? *saves.rbegin() : seen.steps;
}

void note_saves(Discovered& discovered, const Observed& observed, const Series& series) {
  discovered.saves.clear();
  discovered.later_saves.clear();
  discovered.another_digit.reset();
  for (const auto& [step, path] : series.saves) {
    if (step <= discovered.total) {
      discovered.saves.insert(step);
    } else if (observed.run.exit.succeeded()) {
      discovered.later_saves.insert(step);
    }
    if (!discovered.another_digit && path.native().size() > series.saves.begin()->second.native().size())
      discovered.another_digit = step;
  }
  discovered.shows_its_end =
      observed.run.trace || std::ranges::any_of(observed.series, [&](const Series& each) {
        return each.saves.size() == 1 && each.saves.contains(discovered.total);
      });
}

void note_logs(Discovered& discovered, const Observed& observed) {
  std::set<fs::path> logs;
  for (const SeenWrite& write : observed.sightings.writes) {
    const auto holds_it = [&](const Series& each) { return each.holds(write.path); };
    const bool is_a_log = write.kind == SeenWrite::Kind::kAppend ||
                          contains({".log", ".csv", ".jsonl"}, write.path.extension().string()) ||
                          write.path.filename().string().find("tfevents") != std::string::npos;
    if (is_a_log && is_inside(write.path, discovered.out) && std::ranges::none_of(observed.series, holds_it))
      logs.insert(write.path);
  }
  discovered.logs = {logs.begin(), logs.end()};
}

}  // namespace

void choose_checkpoint(Discovered& discovered, const Observed& observed, const Series& series,
                       const OtherRuns& other_runs) {
  discovered.out = output_folder(discovered, series);
  discovered.checkpoint = pattern_of(series, discovered.out, other_runs);
  if (discovered.stop_at_total) discovered.total = total_for(observed, series);
  note_saves(discovered, observed, series);
  const std::set<std::int64_t>& ends = observed.sightings.epoch_ends;
  discovered.epoch_ends = {ends.begin(), ends.upper_bound(discovered.total)};

  discovered.other_state.clear();
  for (const Series& other : observed.series) {
    const fs::path root = output_folder(discovered, other);
    if (&other != &series) discovered.other_state.push_back(root / pattern_of(other, root, other_runs));
  }
  discovered.best_saves.clear();
  for (const Series& other : observed.series) {
    const bool is_occasional =
        other.saves.size() < series.saves.size() && other.saves.begin()->first < discovered.total;
    if (!is_occasional || (!discovered.best_saves.empty() && !other.is_named_best())) continue;
    discovered.best_saves.clear();
    for (const auto& [step, path] : other.saves) discovered.best_saves.insert(step);
  }
  note_logs(discovered, observed);
}

bool saves_more_later(const Discovered& discovered, const Observed& observed, Trials& trials) {
  if (observed.ended_by_itself) return false;
  const double patience = trials.seconds_left() / 10;
  if (patience < 2 * observed.seconds_training) return false;
  Discovered unending = discovered;
  unending.total = kMostRunSteps;
  unending.stop_at_total = false;
  trials.disregard(observed.series);
  const Observed longer = trials.fresh(unending, "Watching for other saves", [&](const SoFar& so_far) {
    const bool has_saved = !so_far.saves.empty() && so_far.sightings.steps > *so_far.saves.begin();
    return has_saved || so_far.seconds > observed.seconds() + patience;
  });
  const bool has_more = std::ranges::any_of(longer.series, [&](const Series& each) {
    return counterpart_of(each, observed.series) == nullptr &&
           each.saves.begin()->first < longer.sightings.steps;
  });
  if (!has_more) trials.disregard({});
  return has_more;
}

void hide_outputs(Discovered& discovered, const Observed& observed) {
  Words patterns = discovered.other_state;
  patterns.push_back(discovered.out / discovered.checkpoint);
  for (const std::string& each : patterns) {
    const std::string pattern = replaced(each, "{step}", "{number}");
    if (!contains(discovered.hide, pattern) && !hides_any(pattern, observed.sightings.reads))
      discovered.hide.push_back(pattern);
  }
}

Observed observe(Discovered& discovered, Trials& trials) {
  Observed observed = Observer(discovered, trials).observe();
  const RunResult& run = observed.run;
  if (run.is_probed()) discovered.framework = run.trace->probe->framework;
  require_a_run(discovered, observed);
  discovered.total = observed.sightings.steps;
  require_a_save(observed);

  std::ranges::stable_partition(
      observed.series, [&](const Series& each) { return each.saves.begin()->first < discovered.total; });
  discovered.seconds = observed.seconds();
  discovered.stop_at_total = !observed.ended_by_itself || !run.exit.succeeded();
  if (!run.exit.succeeded()) {
    discovered.notes.push_back(
        fmt::format("The command {} after step {}, so only the steps before that are tested: {}",
                    run.exit.text(), discovered.total, log_tail(run.log(), 1)));
  }
  choose_checkpoint(discovered, observed, observed.series.front());
  return observed;
}

}  // namespace ckptcheck
