#include <algorithm>

#include "harness/crash/search.h"
#include "harness/sweep/examination.h"

// The sweeps whose states are built from one recording.
namespace ckptcheck {
namespace {

using crash::Image;
using crash::Loss;
using crash::Recipe;

StateResult judge(Examination& save, const Recipe& recipe, bool may_fork = true) {
  const crash::Replay& replay = save.replay();
  const Image state = replay.image(recipe);
  const Recovery recovery = may_fork ? save.recoveries().from(replay, state, crash::digest_of(state))
                                     : save.recoveries().in_a_fresh_process(replay, state);
  const bool is_damaged = !recipe.losses.empty() && recipe.losses.front().kind >= Loss::Kind::kDeleted;
  return is_damaged ? save.judge_damage(state, recovery)
                    : save.judge(state, recovery, save.has_returned(recipe));
}

// A missing sync is blamed only if the state is good without its losses.
crash::Cause cause_of(Examination& save, const Recipe& recipe) {
  const crash::Replay& replay = save.replay();
  const Recipe unharmed{recipe.after, recipe.torn};
  if (const StateResult plain = judge(save, unharmed); recipe.losses.empty() || is_failure(plain.outcome))
    return save.cause_in_order(replay, replay.image(unharmed), recipe.after, plain.recovery);
  // Nor is the order of requests blamed if the recorded order fails there too.
  if (const Loss& loss = recipe.losses.front();
      loss.kind == Loss::Kind::kUndone && replay.recording().operations.at(loss.subject - 1).is_a_request()) {
    const Recipe in_order{loss.subject};
    if (is_failure(judge(save, in_order).outcome)) return cause_of(save, in_order);
  }
  Recipe of_data = recipe;
  std::erase_if(of_data.losses, [](const Loss& loss) { return !loss.is_of_data(); });
  const bool data_is_enough = !of_data.losses.empty() && is_failure(judge(save, of_data).outcome);
  // No sync would make it safe to write over the old checkpoint.
  for (const auto& [path, item] : save.versions().front().image) {
    if (data_is_enough && item.node == of_data.losses.front().subject)
      return crash::overwritten(replay, item.node, path, save.versions().front());
  }
  return crash::cause_in_loss(replay, data_is_enough ? of_data : recipe);
}

void try_states(Examination& save, const crash::Listing& listing, Sweep sweep, Verdict& verdict) {
  sweep.found = listing.states.size();
  sweep.whole = listing.whole;
  SweepTally tally(std::move(sweep), save.runs());
  const auto try_each = [&] {
    for (const Recipe& recipe : listing.states) {
      if (!tally.wants_more()) break;
      const StateResult result = judge(save, recipe);
      tally.add(recipe.text(), recipe.after, join(crash::describe_losses(save.replay(), recipe)), result);
      if (!is_failure(result.outcome)) continue;
      tally.explain({result, cause_of(save, recipe), crash::story_of(save.replay(), recipe),
                     save.replay().recording().folder, recipe,
                     [&save, recipe] { return judge(save, recipe, false).outcome; }});
    }
  };
  tally.fill(try_each, verdict);
}

}  // namespace

void sweep_kills(Examination& save, Sweep sweep, Verdict& verdict) {
  crash::Listing listing =
      crash::states_after_kill(save.replay(), save.checkpoints(), sweep.seed, save.finished());
  // Until something has a checkpoint's name, a restart is no resume.
  std::erase_if(listing.states, [&](const Recipe& recipe) {
    const auto is_of_it = [&](const auto& entry) {
      return crash::is_under(entry.first, save.versions().front().path);
    };
    return save.recoveries().is_of_first_save() &&
           std::ranges::none_of(save.replay().image(recipe), is_of_it);
  });
  try_states(save, listing, std::move(sweep), verdict);
}

void sweep_power_losses(Examination& save, Sweep sweep, Verdict& verdict) {
  const crash::Listing listing =
      crash::states_after_power_loss(save.replay(), save.checkpoints(), sweep.seed, save.finished());
  try_states(save, listing, std::move(sweep), verdict);
}

// The files of the new checkpoint, and any other that its run wrote, such as one that names the latest.
void sweep_damage(Examination& save, Sweep sweep, Verdict& verdict) {
  const Image& before = save.versions().front().image;
  const crash::Version& newest = save.versions().back();
  Words files;
  for (const auto& [path, item] : newest.image) {
    const bool changed = !before.contains(path) || before.at(path).digest != item.digest;
    if (!item.is_folder() && path != save.replay().recording().log &&
        (changed || crash::is_under(path, newest.path)))
      files.push_back(path);
  }
  const crash::Listing listing = crash::damaged_states(save.replay(), save.saver().out(), files, sweep.seed);
  verdict.notes.insert(fmt::format("The flipped bits are a sample, chosen with seed {}.", sweep.seed));
  try_states(save, listing, std::move(sweep), verdict);
}

}  // namespace ckptcheck
