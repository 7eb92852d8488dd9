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

// Each skipped step halves the scale, and each interval without one doubles it.
double skippable_steps(const Snapshot* before, const Snapshot& after, double steps) {
  constexpr double kLargestScale = 0x1p128;
  const std::optional<LossScaler>& scaler = after.scaler || before == nullptr ? after.scaler : before->scaler;
  if (!scaler) return 0;
  const bool is_known = before != nullptr && before->scaler && before->scaler->scale > 0 && after.scaler;
  const double halvings =
      std::log2((is_known ? before->scaler->scale : kLargestScale) / (scaler->scale > 0 ? scaler->scale : 1));
  return std::max(0.0, halvings + std::ceil(steps / std::max(1.0, scaler->growth_interval)));
}

bool nearly_equal(double a, double b) { return std::abs(a - b) <= 1e-9 * std::max(std::abs(a), std::abs(b)); }

}  // namespace ckptcheck::audit
