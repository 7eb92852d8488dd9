#include "harness/discover/signal_choice.h"

namespace ckptcheck {
namespace {

enum class Response { kSavesAndExits, kStops, kTrainsOn };

Response response_to_its_signal(const Discovered& discovered, Trials& trials) {
  constexpr std::int64_t kFewSteps = 8;
  const Observed observed = trials.signalled(discovered);
  const std::optional<SignalOutcome>& outcome = observed.run.signal;
  const std::int64_t steps = observed.sightings.steps;
  if (!outcome || steps >= discovered.total || (outcome->is_overdue && steps > kFewSteps))
    return Response::kTrainsOn;
  const bool has_saved = outcome->saved || !outcome->other_files.empty();
  return has_saved && !outcome->is_overdue ? Response::kSavesAndExits : Response::kStops;
}

}  // namespace

// Under Slurm, many scripts save on SIGUSR1 and ignore SIGTERM. Others save on SIGUSR1 and train on.
void choose_signal(Discovered& discovered, const Observed& observed, Trials& trials) {
  const Words& handled = observed.sightings.signals;
  // A job is killed soon after SIGTERM, whatever its handler was meant for.
  std::string fallback = contains(handled, "TERM") ? "TERM" : "";
  for (const std::string& name : handled == Words{"TERM"} ? Words{} : handled) {
    discovered.signal = name;
    const Response response = response_to_its_signal(discovered, trials);
    if (response == Response::kSavesAndExits) return;
    if (response == Response::kStops && fallback.empty()) fallback = name;
  }
  discovered.signal = fallback;
  if (discovered.signal.empty() && !handled.empty()) {
    discovered.notes.push_back(
        fmt::format("The script handles SIG{}, but trains on then, so no preemption is tested.",
                    join(handled, " and SIG")));
  }
}

}  // namespace ckptcheck
