#include "harness/discover/length.h"

#include <algorithm>
#include <cmath>

#include "harness/discover/resume_candidates.h"

namespace ckptcheck {
namespace {

using Source = ProgramOption::Source;

std::int64_t count_of(const ProgramOption& option) {
  const double number = option.value.is_number() ? option.value.number() : 0;
  return number >= 1 && number <= kMostRunSteps && number == std::floor(number) ? std::llround(number) : 0;
}

bool is_about_saving(const ProgramOption& option) {
  return is_named(option, {"save", "ckpt", "checkpoint", "checkpointing", "snapshot", "dump"}) &&
         !is_named(option, {"limit", "keep", "top", "max", "gradient"});
}

bool is_about_length(const ProgramOption& option) {
  return is_named(option, {"epoch", "epochs", "nepochs", "steps", "nsteps", "iters", "niter", "iterations",
                           "updates", "total", "timesteps", "episodes"}) &&
         !is_about_saving(option) &&
         !is_named(option, {"warmup", "warm", "log", "logging", "eval", "val", "every", "interval", "per",
                            "accumulation", "accum", "start", "decay", "min", "print"});
}

std::string listed(const Sightings& seen, const std::function<bool(const ProgramOption&)>& is_wanted) {
  Words names;
  for (const ProgramOption& option : seen.options) {
    const std::string name =
        shown_name(option) + (count_of(option) > 0 ? fmt::format(" (now {})", count_of(option)) : "");
    if (is_wanted(option) && !contains(names, name)) names.push_back(name);
  }
  return join_some(names);
}

std::set<std::int64_t> steps_with_writes(const Sightings& seen, std::int64_t before) {
  std::set<std::int64_t> steps;
  for (const SeenWrite& write : seen.writes) {
    if (write.kind != SeenWrite::Kind::kAppend && write.step > 0 && write.step < before)
      steps.insert(write.step);
  }
  return steps;
}

// Whatever its name, as with --rounds or -n.
bool counts_the_run(const ProgramOption& option, const Sightings& seen) {
  const std::int64_t count = count_of(option);
  return count > 1 && (count == seen.steps || count == std::ssize(seen.epoch_ends) ||
                       count == std::ssize(steps_with_writes(seen, seen.steps + 1)));
}

// Hydra and OmegaConf have read the file too, and their own syntax is safer than an edit.
std::vector<Length> candidates_in(const Sightings& seen, const Words& command, bool by_name) {
  std::vector<Length> candidates;
  for (const ProgramOption& option : seen.options) {
    const std::int64_t count = count_of(option);
    const bool fits =
        by_name ? is_about_length(option) : !is_about_length(option) && counts_the_run(option, seen);
    if (count == 0 || !fits || option.source == Source::kEnvironment || !option.before.empty()) continue;
    if (option.source == Source::kConfig) {
      candidates.push_back({count, {}, ConfigKey{option.file, option.name}});
    } else if (!inline_script_of(command)) {
      candidates.push_back({count, words_setting(option, "{length}")});
    }
  }
  std::ranges::stable_partition(candidates, [&](const Length& each) { return seen.steps % each.value == 0; });
  return candidates;
}

}  // namespace

std::optional<Length> find_length(const Discovered& discovered, const Observed& observed, Trials& trials) {
  constexpr std::size_t kMostTried = 3;
  for (const bool by_name : {true, false}) {
    std::vector<Length> candidates = candidates_in(observed.sightings, discovered.command, by_name);
    candidates.resize(std::min(candidates.size(), kMostTried));
    for (const Length& candidate : candidates) {
      Discovered longer = discovered;
      longer.length = candidate;
      const Sightings seen = trials.longer(longer).sightings;
      // An option that makes each epoch longer would move the saves.
      if (seen.steps > discovered.total &&
          (by_name || steps_with_writes(seen, discovered.total) ==
                          steps_with_writes(observed.sightings, discovered.total)))
        return candidate;
    }
  }
  return std::nullopt;
}

std::string advice_on_saving(const Sightings& sightings, bool ended_by_itself) {
  const std::string intervals = listed(sightings, [](const ProgramOption& each) {
    const bool names_steps = is_named(each, {"every", "interval", "steps", "freq", "frequency", "period"});
    return (is_about_saving(each) && (count_of(each) > 1 || (names_steps && count_of(each) == 0))) ||
           (is_named(each, {"eval"}) && is_named(each, {"interval"}) && count_of(each) > 1);
  });
  if (!intervals.empty()) return fmt::format("Have it save more often, by a small value for {}.", intervals);

  if (ended_by_itself) {
    const std::string epochs = listed(
        sightings, [](const ProgramOption& each) { return is_about_length(each) && count_of(each) == 1; });
    return !epochs.empty()
               ? fmt::format("If it saves after each epoch, raise {}.", epochs)
               : "Have the script save a checkpoint as it goes, or pass the option that turns its saves on.";
  }
  const std::string sizes = listed(sightings, [](const ProgramOption& each) {
    return is_named(each, {"samples", "examples", "limit", "subset"}) ||
           (is_named(each, {"per"}) && is_named(each, {"epoch"}));
  });
  return sizes.empty()
             ? "Have it save more often or use less data, or raise --budget."
             : fmt::format("If it saves after each epoch, shorten that with {}, or raise --budget.", sizes);
}

}  // namespace ckptcheck
