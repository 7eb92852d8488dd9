#include "harness/run/run_source.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/run/execute.h"
#include "harness/run/file_watch.h"
#include "harness/run/stored_run.h"

namespace ckptcheck {

std::string key_of(const RunPlan& plan) {
  Value::Table options;
  for (const OptionUse& use : plan.options) options.push_back({use.name, use.value});
  std::sort(options.begin(), options.end(), [](const Field& a, const Field& b) { return a.key < b.key; });
  Value experiment = plan.experiment;
  if (!experiment.is_null()) experiment["compile_cache"] = "";  // each case has its own
  return fmt::format("{} {} {} {} {} {} {}", plan.total, plan.stop, plan.ranks.value_or(0),
                     plan.hashes_as_files ? "pin" : fmt::format("{}", plan.gathers),
                     experiment.is_null() ? std::to_string(plan.timeout) : to_json(experiment), plan.device,
                     Value(options).show());
}

RunResult TrainerRuns::run(const RunRequest& request, TrainerTraits& traits) {
  try {
    return execute(request, setup_, workspace_, traits);
  } catch (const std::exception&) {
    store_failure(request);
    throw;
  }
}

Workspace::Control TrainerRuns::shared(const RunRequest& request, std::string_view repeat) {
  Isolation* isolation = workspace_.isolation();
  const bool has_overlays = !setup_.traced && isolation != nullptr && isolation->has_a_choice();
  const std::string key =
      fmt::format("{} {} {} {} {}", key_of(request.plan), has_overlays, repeat,
                  setup_.trainer.in_place.value_or("").string(), setup_.trainer.checkpoint);
  try {
    Workspace::Control control = workspace_.control(key, [&](const fs::path& folder) {
      Workspace::Control made;
      made.run = execute({request.plan, nullptr, folder, "control"}, setup_, workspace_, made.traits);
      return made;
    });
    const RunResult own = RunResult::of(request);
    fs::create_directories(own.folder.parent_path());
    fs::create_directory_symlink(control.run.folder, own.folder);
    control.run.request = request;
    control.run.name = own.name;
    control.run.place = own.place;
    return control;
  } catch (const std::exception&) {
    store_failure(request);
    throw;
  }
}

void TrainerRuns::release(const fs::path& folder) {
  for (const fs::path& file : entries_under(folder))
    released_bytes_ += fs::is_symlink(folder / file) ? 0 : size_now(folder / file);
  if (setup_.keeps_every_run || released_bytes_ <= kMostReleasedBytes) return;
  has_kept_all_ = false;
  remove_folder(folder);
}

RunResult KeptRuns::run(const RunRequest& request, TrainerTraits& traits) {
  return load_run(request, trainer_, traits);
}

Workspace::Control KeptRuns::shared(const RunRequest& request, std::string_view /*repeat*/) {
  Workspace::Control control;
  control.run = load_run(request, trainer_, control.traits);
  return control;
}

}  // namespace ckptcheck
