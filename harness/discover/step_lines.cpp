#include "harness/discover/step_lines.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/discover/saves.h"

namespace ckptcheck {
namespace {

using Writes = std::vector<const SeenWrite*>;

// A loop may also fill a cache, or write predictions.
Writes saves_in_loops(const Sightings& seen) {
  static const RE2 kCheckpoint(R"((?i)(ckpt|checkpoint|state|snapshot|model|weights|last)[^/]*(/[^/]*)?$)");
  std::map<std::string, Writes> series;
  for (const SeenWrite& write : seen.writes) {
    const bool is_state =
        looks_like_state(write.path, {}) ||
        (!write.path.has_extension() && RE2::PartialMatch(write.path.filename().native(), kCheckpoint));
    if (write.kind == SeenWrite::Kind::kWrite && !write.loops.empty() && is_state)
      series[pattern_like(write.path)].push_back(&write);
  }
  std::erase_if(series, [](const auto& each) { return each.second.size() < 2; });
  const auto best = std::ranges::max_element(series, {}, [](const auto& each) {
    return std::pair(RE2::PartialMatch(each.first, kCheckpoint), each.second.size());
  });
  return best != series.end() ? best->second : Writes{};
}

}  // namespace

std::optional<StepLines> find_step_lines(const Sightings& seen) {
  const Writes saves = seen.steps == 0 ? saves_in_loops(seen) : Writes{};
  if (saves.empty()) return std::nullopt;
  std::set<std::string> outer;
  for (const SeenWrite* save : saves) outer.insert(save->loops.begin(), save->loops.end() - 1);
  Words lines;
  StepLines found;
  for (const SeenWrite* save : saves) {
    const std::string& line = save->loops.back();
    if (outer.contains(line) || contains(lines, line)) continue;
    lines.push_back(line);
    const std::size_t number = line.rfind(':') + 1;
    if (lines.size() == 1) {
      found = {line, save->after_save};
    } else if (found.place.starts_with(line.substr(0, number))) {
      found = {found.place + "," + line.substr(number)};
    }
  }
  return lines.empty() ? StepLines{saves.front()->loops.front()} : found;
}

bool begins_one_step_early(const Sightings& resumed, const Sightings& fresh, std::int64_t cut) {
  if (resumed.counters.empty() || fresh.counters.size() < 2) return false;
  const auto& [first_step, first] = *fresh.counters.begin();
  std::set<std::int64_t> steps_before;  // as each count of steps tells
  for (const auto& [name, value] : resumed.counters.begin()->second) {
    const bool counts_steps = std::ranges::all_of(fresh.counters, [&](const auto& each) {
      return first.contains(name) && each.second.contains(name) &&
             each.second.at(name) - first.at(name) == each.first - first_step;
    });
    if (counts_steps) steps_before.insert(value - first.at(name));
  }
  return steps_before.contains(cut - 1) && !steps_before.contains(cut);
}

}  // namespace ckptcheck
