#include "harness/discover/signal_choice.h"

namespace ckptcheck {
namespace {

bool saves_and_exits(const Discovered& discovered, Trials& trials) {
  const Observed observed = trials.signalled(discovered);
  const std::optional<SignalOutcome>& outcome = observed.run.signal;
  return outcome && !outcome->is_overdue && observed.sightings.steps < discovered.total &&
         (outcome->saved || !outcome->other_files.empty());
}

}  // namespace

// Under Slurm, many scripts save on SIGUSR1 and ignore SIGTERM. Others save on SIGUSR1 and train on.
void choose_signal(Discovered& discovered, const Observed& observed, Trials& trials) {
  const Words& handled = observed.sightings.signals;
  for (const std::string& name : handled == Words{"TERM"} ? Words{} : handled) {
    discovered.signal = name;
    if (saves_and_exits(discovered, trials)) return;
  }
  // A job is killed soon after this one, whatever its handler was meant for.
  discovered.signal = contains(handled, "TERM") ? "TERM" : "";
  if (discovered.signal.empty() && !handled.empty()) {
    discovered.notes.push_back(
        fmt::format("The script handles SIG{}, but does not save and exit then, so no preemption is tested.",
                    join(handled, " and SIG")));
  }
}

}  // namespace ckptcheck
