#include "harness/run/in_place.h"

#include "harness/formats/disk.h"
#include "harness/isolate/view.h"
#include "harness/launch/frameworks.h"
#include "harness/run/file_watch.h"

namespace ckptcheck {
namespace {

std::vector<fs::path> edited_configs(const TrainerFile& trainer) {
  std::vector<fs::path> files;
  if (trainer.resume_config) files.push_back(trainer.resume_config->first.file);
  if (trainer.length && trainer.length->config) files.push_back(trainer.length->config->file);
  return files;
}

}  // namespace

void hide_real_files(const TrainerFile& trainer, const isolate::Layer& layer) {
  for (const fs::path pattern : trainer.hide) {
    // The folders above the first wildcard need not be listed, and may not allow that.
    fs::path fixed = pattern.parent_path();
    while (fixed.string().find_first_of("*{") != std::string::npos) fixed = fixed.parent_path();
    for (const fs::path& path : CheckpointPattern(pattern.lexically_relative(fixed), {}).paths_in(fixed))
      layer.add_removed(fs::canonical(path.parent_path()) / path.filename());
  }
}

void require_private_files(const TrainerFile& trainer, const isolate::Sandbox& sandbox) {
  std::vector<fs::path> paths = edited_configs(trainer);
  if (trainer.in_place) paths.push_back(*trainer.in_place / trainer.checkpoint);
  if (!paths.empty() && uses_slurm(trainer)) {
    throw Unproven(
        {.status = Status::kError,
         .code = "not_isolated",
         .message = "The trainer was not started, since Slurm would run it outside its private layer, where "
                    "it would change your real files.",
         .why = "A trainer may write anywhere, and a short test run would replace real results.",
         .remedy = "Run ckptcheck inside the job, and give it the command without srun or sbatch, as in "
                   "`srun ckptcheck check -- python train.py`. Or write a trainer file that passes {out}.",
         .place = {trainer.path.string()}});
  }
  for (const fs::path& path : paths) {
    if (!isolate::is_inside_any(path, sandbox.writable)) continue;
    throw PlacedError({trainer.path.string()},
                      fmt::format("{} is writable, so a test run would replace the real one; take it out of "
                                  "`writable`",
                                  path.string()));
  }
}

fs::path locate_in_layer(const isolate::Sandbox& sandbox, const fs::path& path) {
  try {
    const isolate::Found found = isolate::View(sandbox).find(path.native(), true);
    return found.in_layer ? sandbox.place_of(found.path) : fs::path();
  } catch (const isolate::Refusal&) {
    return {};
  }
}

void list_inherited_files(const RunResult& run) {
  std::string names;
  for (const fs::path& file : entries_under(run.working)) names += file.string() + '\0';
  write_file(run.probe_folder() / "inherited", names);
}

void remove_compiled_modules(const fs::path& folder) {
  for (const fs::path& entry : entries_now(folder)) {
    if (!fs::is_directory(fs::symlink_status(entry))) continue;
    entry.filename() == "__pycache__" ? remove_folder(entry) : remove_compiled_modules(entry);
  }
}

void remove_by_products(const TrainerFile& trainer, const isolate::Layer& layer) {
  for (const fs::path& file : edited_configs(trainer)) fs::remove(layer.place_of(file));
  if (!trainer.in_place) return;
  remove_compiled_modules(layer.place_of(*trainer.in_place));
  remove_folder(layer.place_of(*trainer.in_place / ".cache"));  // if it runs in the home folder
}

}  // namespace ckptcheck
