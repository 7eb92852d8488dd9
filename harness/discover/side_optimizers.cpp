#include "harness/discover/side_optimizers.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace ckptcheck {

Words find_side_optimizers(const Sightings& fresh, const Series& checkpoints, const Sightings& resumed) {
  std::vector<const SeenOptimizer*> lasting;
  for (const SeenOptimizer& each : std::views::values(fresh.optimizers)) {
    if (each.first == 1 || each.last - each.first >= each.steps) lasting.push_back(&each);
  }
  const auto makes_one_that_trains = [&](const std::string& line) {
    // The inner loop of meta-learning also follows a save, but a resume begins with it.
    const auto begins_the_resume = [&](const SeenOptimizer& each) {
      return each.first == 1 && contains(each.lines, line);
    };
    return std::ranges::any_of(lasting,
                               [&](const SeenOptimizer* each) { return contains(each->lines, line); }) ||
           std::ranges::any_of(std::views::values(resumed.optimizers), begins_the_resume);
  };

  Words lines;
  for (const SeenOptimizer& own : std::views::values(fresh.optimizers)) {
    const auto encloses_it = [&](const SeenOptimizer* each) {
      return each->first < own.first && each->last > own.last;
    };
    if (!own.is_apart || !checkpoints.saves.contains(own.first - 1) ||
        std::ranges::none_of(lasting, encloses_it))
      continue;
    const auto line = std::find_if_not(own.lines.rbegin(), own.lines.rend(), makes_one_that_trains);
    if (line != own.lines.rend() && !line->empty() && !contains(lines, *line)) lines.push_back(*line);
  }
  return lines;
}

Words find_stage_optimizers(const Sightings& fresh) {
  std::vector<const SeenOptimizer*> beginning;
  std::set<std::string> within_a_stage;
  std::int64_t last = 0;
  for (const SeenOptimizer& each : std::views::values(fresh.optimizers)) {
    if (each.first <= last) within_a_stage.insert(each.lines.begin(), each.lines.end());
    if (each.first > last && each.leaves_others) beginning.push_back(&each);
    last = std::max(last, each.last);
  }

  Words lines;
  for (const SeenOptimizer* each : beginning) {
    const auto line = std::find_if(each->lines.rbegin(), each->lines.rend(),
                                   [&](const std::string& text) { return !within_a_stage.contains(text); });
    if (line != each->lines.rend() && !line->empty() && !contains(lines, *line)) lines.push_back(*line);
  }
  return lines;
}

}  // namespace ckptcheck
