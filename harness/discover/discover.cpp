#include "harness/discover/discover.h"

#include "harness/discover/length.h"
#include "harness/discover/observation.h"
#include "harness/discover/resume_search.h"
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
  find_resume(discovered, observed, trials, resume_with);
  if (discovered.saves_before_its_step && discovered.line_after_save) {
    again.step_line = discovered.line_after_save;
    discovered = std::move(again);
    observed = observe(discovered, trials);
    find_resume(discovered, observed, trials, resume_with);
  }
  choose_signal(discovered, observed, trials);
  if (!discovered.stop_at_total) discovered.length = find_length(discovered, observed, trials);
  setup.trainer = trainer_of(discovered, setup.trainer.path);
}

}  // namespace ckptcheck
