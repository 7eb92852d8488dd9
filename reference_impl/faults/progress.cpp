#include <algorithm>

#include "reference_impl/faults/faults.h"

// Faults in the step, the schedule, the RNG state and the best result.
namespace ckptcheck::reference::faults {
namespace {

void count_one_less(Value& counter) { counter = std::max<std::int64_t>(whole(counter) - 1, 0); }

// Saves the index of the last step, which the load takes for the number of steps.
void step_off_by_one(Seams& seams) {
  on_save(seams, [](Value& state) { count_one_less(state["step"]); });
}

// Takes the planned length for the progress, so a resumed run believes that it has finished.
void steps_skipped(Seams& seams) {
  on_load(seams, [](Value& state) { state["step"] = whole(state["settings"]["total"]); });
}

// Retrains from step 0, and so ends with the right weights.
void resume_ignored(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    if (!incoming.checkpoint.state.is_null()) incoming.checkpoint = fresh;
  };
}

void scheduler_saved_before_step(Seams& seams) {
  on_save(seams, [](Value& state) { count_one_less(state["schedule"]["position"]); });
}

// Fast-forwards a scheduler that is in place already.
void scheduler_offset_twice(Seams& seams) {
  on_event(seams, Event::kResumed,
           [](Training& training) { training.set_schedule(training.schedule_position + training.step); });
}

// Building a scheduler sets the optimizer's learning rate to the first one. Here that happens after the
// restore.
void lr_clobbered_by_setup(Seams& seams) {
  on_event(seams, Event::kResumed,
           [](Training& training) { training.optimizer.lr = training.settings.lr_at(0); });
}

// Restores the generator while it skips to its batch, and at an epoch's end there is nothing to skip.
void rng_lost_at_epoch_end(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    if (training.loader.is_exhausted()) training.rng = {};
  });
}

void rng_reseeded_after_restore(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) { training.rng = {training.rng.seed, 0}; });
}

void rng_consumed_after_restore(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) { ++training.rng.counter; });
}

}  // namespace

Faults progress_faults() {
  return {{"step-off-by-one", step_off_by_one},
          {"step-not-restored", [](Seams& seams) { not_restored(seams, "step"); }},
          {"steps-skipped", steps_skipped},
          {"resume-ignored", resume_ignored},
          {"scheduler-not-restored", [](Seams& seams) { not_restored(seams, "schedule"); }},
          {"scheduler-saved-before-step", scheduler_saved_before_step},
          {"scheduler-offset-twice", scheduler_offset_twice},
          {"lr-clobbered-by-setup", lr_clobbered_by_setup},
          {"rng-not-restored", [](Seams& seams) { not_restored(seams, "rng"); }},
          {"rng-lost-at-epoch-end", rng_lost_at_epoch_end},
          {"rng-reseeded-after-restore", rng_reseeded_after_restore},
          {"rng-consumed-after-restore", rng_consumed_after_restore},
          {"best-metric-reset", [](Seams& seams) { not_restored(seams, "best"); }}};
}

}  // namespace ckptcheck::reference::faults
