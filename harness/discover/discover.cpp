#include "harness/discover/discover.h"

#include <algorithm>

#include "harness/discover/length.h"
#include "harness/discover/observation.h"
#include "harness/discover/resume_search.h"
#include "harness/discover/side_optimizers.h"
#include "harness/discover/signal_choice.h"

namespace ckptcheck {

Discovered undiscovered(const Words& command) {
  const fs::path folder = fs::canonical(fs::current_path());
  if (folder == "/") throw Error("the current folder is /; run this in the folder of the project");
  for (const std::string& word : command) {
    if (!is_utf8(word))
      throw Error("the command's word \"{}\" is not UTF-8, which a trainer file cannot hold", word);
  }
  return {.command = command,
          .folder = folder,
          .out = folder,
          .checkpoint = "not known yet",
          .total = kMostRunSteps};
}

void discover(Discovered& discovered, const std::optional<Words>& resume_with, Setup& setup,
              Workspace& workspace, std::function<void(const std::string&)> on_progress) {
  Trials trials(setup, workspace, std::move(on_progress));
  Discovered again = discovered;
  Observed observed = observe(discovered, trials);
  const auto observe_again = [&] { observed = observe(discovered = again, trials); };
  const auto all_are = [&](const auto& test) { return std::ranges::all_of(observed.series, test); };
  const bool are_all_best = all_are(&Series::is_named_best);
  if (are_all_best && saves_more_later(discovered, observed, trials)) observe_again();
  try {
    find_resume(discovered, observed, trials, resume_with);
  } catch (const Unproven& unproven) {
    if (unproven.finding.code != "no_way_to_resume" || are_all_best ||
        !all_are(std::not_fn(&Series::has_optimizer)) || !saves_more_later(discovered, observed, trials))
      throw;
    observe_again();
    find_resume(discovered, observed, trials, resume_with);
  }

  // The resume may have shown that the steps are to be counted otherwise.
  if (discovered.saves_before_its_step) again.step_line = discovered.line_after_save;
  again.side_optimizers = discovered.side_optimizers;
  if (again.step_line || !again.side_optimizers.empty()) {
    observe_again();
    find_resume(discovered, observed, trials, resume_with);
  }
  discovered.stage_optimizers = find_stage_optimizers(observed.sightings);
  choose_signal(discovered, observed, trials);
  if (!discovered.stop_at_total) discovered.length = find_length(discovered, observed, trials);
  for (Discovered& other : discovered.others) {
    other.length = discovered.length;
    other.stage_optimizers = discovered.stage_optimizers;
  }
  setup.trainer = trainer_of(discovered, setup.trainer.path);
}

}  // namespace ckptcheck
