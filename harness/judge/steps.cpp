#include "harness/judge/steps.h"

namespace ckptcheck {

bool made_planned_steps(const Record& run) {
  if (run.was_ended) return true;
  if (run.trace) return run.updates() == run.due_updates.value_or(run.steps());
  const std::set<std::int64_t> logged = steps_of(run.metrics);
  if (!logged.empty() && (*logged.begin() < run.start || *logged.rbegin() > run.stop)) return false;
  return !run.logs_every_step || logs_all(run.metrics, run.start + 1, run.stop);
}

std::int64_t progress_of(const Record& run) {
  return run.trace ? run.updates() : std::ssize(steps_of(run.metrics));
}

std::vector<std::int64_t> cuts_of(const Lineage& runs) {
  std::vector<std::int64_t> cuts{0};
  for (const Record* run : runs) cuts.push_back(cuts.back() + run->updates());
  cuts.pop_back();
  return cuts;
}

std::size_t run_with(const Lineage& runs, std::int64_t update) {
  std::size_t index = 0;
  for (; index + 1 < runs.size() && update > runs[index]->updates(); ++index)
    update -= runs[index]->updates();
  return index;
}

std::int64_t step_of(const Lineage& runs, std::int64_t update) {
  for (const Record* run : runs) {
    const std::int64_t made = run->updates();
    if (update <= made) return run->start + (update <= 0 ? 0 : (update - 1) * run->steps() / made + 1);
    update -= made;
  }
  return runs.back()->stop;
}

std::string show_update(const Lineage& runs, std::int64_t update) {
  const std::int64_t step = step_of(runs, update);
  return step == update ? fmt::format("step {}", step) : fmt::format("update {} (step {})", update, step);
}

std::optional<std::string> other_save_taken(const Record& run, const Record& parent) {
  const auto last = run.files.find(parent.last_save.value_or(""));
  if (last == run.files.end() || last->second.was_read) return std::nullopt;
  for (const auto& [path, file] : run.files) {
    if (file.is_checkpoint && file.was_read) return path;
  }
  return std::nullopt;
}

}  // namespace ckptcheck
