#include "harness/run/old_runs.h"

#include "harness/formats/rewrite.h"
#include "harness/pin/paths.h"
#include "harness/pin/pin.h"
#include "harness/run/observations.h"
#include "harness/run/run_files.h"

namespace ckptcheck {
namespace {

// If the checkpoint is named as the trainer names its own.
std::optional<Saved> as_named(const fs::path& checkpoint, const TrainerFile& trainer) {
  const CheckpointPattern name(fs::path(trainer.checkpoint).filename(), {});
  for (const Saved& each : name.find(checkpoint.parent_path())) {
    if (each.relative == checkpoint.filename()) return each;
  }
  return std::nullopt;
}

// Where the trainer would have saved it, so that one which looks for its checkpoint finds it.
Saved place_of(const fs::path& checkpoint, const TrainerFile& trainer, std::int64_t step) {
  const CheckpointPattern pattern(trainer.checkpoint, trainer.metrics);
  fs::path relative = replaced(replaced(pattern.spelt(step), "*", "0"), "{number}", "0");
  const std::optional<Saved> named = as_named(checkpoint, trainer);
  if (named && named->step.value_or(step) == step) relative.replace_filename(named->relative);
  return {relative, pattern.is_numbered() ? std::optional(step) : std::nullopt};
}

void lay_out_checkpoint(const fs::path& checkpoint, const RunResult& run) {
  fs::create_directories(run.checkpoint->parent_path());
  copy_checkpoint(checkpoint, *run.checkpoint, files_named_by(checkpoint));
}

// The pinned resume's files lie over those that it inherited. Links come last, so nothing is written through
// one.
void lay_out_pin(const Pin& pin, const RunResult& run, const Folders& folders) {
  using Kind = PinnedEntry::Kind;
  const StringEdit edit = [&](const std::string& text) { return with_folders(text, folders); };
  std::vector<const PinnedRun*> layers{&pin.saved};
  if (run.resumes) layers.push_back(&pin.continued);
  std::map<fs::path, std::string> links;
  fs::create_directories(run.out());
  auto time = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const PinnedRun* layer : layers) {
    for (const PinnedEntry& entry : layer->entries) {
      const fs::path path = run.out() / entry.path;
      fs::create_directories(entry.kind == Kind::kFolder ? path : path.parent_path());
      if (entry.kind == Kind::kLink) links[path] = edit(entry.content);
      if (entry.kind != Kind::kFile) continue;
      write_file(path, with_strings_edited(entry.path, pin.read(layer->file(entry), entry.content), edit));
      time += std::chrono::milliseconds(20);
      for (fs::path part = path; part != run.out(); part = part.parent_path())
        fs::last_write_time(part, time);
    }
  }
  for (const auto& [path, target] : links) fs::create_symlink(target, path);

  const PinnedRun& own = *layers.back();
  for (std::size_t rank = 0; rank < own.traces.size(); ++rank) {
    write_file(run.trace_file().string() + (rank > 0 ? fmt::format(".{}", rank) : ""),
               with_strings_edited("the trace", pin.read(own.trace(rank), own.traces[rank]), edit));
  }
}

}  // namespace

RunPlan plan_stored_run(const RunSpec& spec, const TrainerFile& trainer) {
  const StoredRun& stored = spec.stored.value();
  RunPlan plan{.spec = &spec, .name = spec.name, .total = trainer.total, .ranks = trainer.ranks};
  if (stored.pin) {
    plan.total = stored.pin->total;
    plan.start = spec.resume ? stored.pin->step : 0;
    plan.stop = spec.resume ? plan.total : stored.pin->step;
    return plan;
  }
  const std::optional<Saved> named = as_named(stored.path, trainer);
  if (!stored.step && (!named || !named->step)) {
    throw PlacedError(spec.place,
                      fmt::format("the name {} does not show its step; give that as `resume_step`",
                                  stored.path.filename().string()));
  }
  plan.stop = stored.step ? *stored.step : *named->step;
  return plan;
}

RunResult open_stored_run(const RunRequest& request, const TrainerFile& trainer, TrainerTraits& traits) {
  RunResult run = RunResult::of(request);
  const StoredRun& stored = run.spec().stored.value();
  const PinnedRun* pinned = !stored.pin ? nullptr : run.resumes ? &stored.pin->continued : &stored.pin->saved;
  run.live = trainer.in_place.value_or(run.live);
  run.command = {"(stored)"};
  if (pinned == nullptr) run.saved = place_of(stored.path, trainer, run.stop);
  if (pinned != nullptr && pinned->last_save) run.saved = {*pinned->last_save, pinned->named_step};
  if (run.saved) run.checkpoint = run.written(run.saved->relative);
  if (!fs::exists(run.out())) {
    pinned != nullptr ? lay_out_pin(*stored.pin, run, {run.live, fs::weakly_canonical(trainer.folder())})
                      : lay_out_checkpoint(stored.path, run);
  }

  if (pinned != nullptr && !pinned->traces.empty()) read_kept_traces(run);
  complete_record(run, trainer, traits);
  run.due_updates = run.updates();
  run.logs_every_step = false;
  if (pinned == nullptr) return run;
  run.metrics = pinned->losses;
  run.rewrote_log = pinned->rewrote_log;
  run.counted_steps = pinned->counted_steps;
  if (!traits.counts_from_zero.has_value()) {
    traits.counts_from_zero = stored.pin->counts_from_zero;
    traits.counts_per_step = stored.pin->counts_per_step;
  }
  return run;
}

}  // namespace ckptcheck
