#include "harness/audit/history.h"

#include <algorithm>
#include <cmath>

namespace ckptcheck::audit {

Clock clock_of(const History& history) {
  Clock steps{Clock::Unit::kStep}, epochs{Clock::Unit::kEpoch}, saves{Clock::Unit::kSave};
  for (const Snapshot& snapshot : history.snapshots) {
    if (snapshot.step) steps.times.push_back(static_cast<double>(*snapshot.step));
    if (snapshot.epoch) epochs.times.push_back(*snapshot.epoch);
    saves.times.push_back(static_cast<double>(saves.times.size() + 1));
  }
  for (const Clock* clock : {&steps, &epochs}) {
    if (clock->times.size() == saves.times.size() &&
        std::ranges::adjacent_find(clock->times, std::greater_equal()) == clock->times.end())
      return *clock;
  }
  return saves;
}

bool nearly_equal(double a, double b) { return std::abs(a - b) <= 1e-9 * std::max(std::abs(a), std::abs(b)); }

}  // namespace ckptcheck::audit
