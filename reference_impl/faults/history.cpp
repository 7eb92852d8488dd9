#include "harness/formats/disk.h"
#include "reference_impl/faults/faults.h"

// Faults that show only over several restarts, or when a resume is launched in another way.
namespace ckptcheck::reference::faults {
namespace {

void latest_follows_abandoned_run(Seams& seams) {
  seams.roll_back = [](const fs::path& /*out*/, std::int64_t /*step*/) {};
}

void rotation_keeps_abandoned_run(Seams& seams) {
  latest_follows_abandoned_run(seams);
  seams.store = [](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    write_checkpoint(checkpoint, store.folder_of(step));
    if (store.keep > 0) remove_older(store.out, INT64_MAX, store.keep);
  };
}

// Numbers its checkpoints by the steps of this process.
void numbering_restarts(Seams& seams) {
  const auto first = std::make_shared<std::int64_t>(0);
  on_event(seams, Event::kResumed, [first](Training& training) { *first = training.step; });
  seams.store = [first](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    write_checkpoint(checkpoint, store.folder_of(step - *first));
  };
}

// Tests for the end only after a step, so a finished run makes its last one again.
void finished_run_trains_on(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    if (training.step == training.settings.total) --training.step;
  });
}

// Frees the space of the checkpoint as soon as it has been loaded.
void resume_consumes_checkpoint(Seams& seams) {
  seams.roll_back = [](const fs::path& out, std::int64_t step) {
    remove_folder(CheckpointStore{out}.folder_of(step));
  };
}

// Keeps the absolute path of its output folder, and saves there for good.
void output_path_stored(Seams& seams) {
  seams.store = [](const Checkpoint& checkpoint, CheckpointStore store, std::int64_t step) {
    const fs::path note = store.out / "output_folder";
    if (!fs::exists(note)) write_file(note, fs::absolute(store.out).string());
    store.out = read_file(note);
    fs::create_directories(store.out);
    store_checkpoint(checkpoint, store, step);
  };
}

// The optimizer comes back with the old learning rate, until the schedule next sets the new one.
void new_lr_applied_late(Seams& seams) {
  const auto old = std::make_shared<Value>();
  on_load(seams, [old](Value& state) { *old = state["settings"]; });
  on_event(seams, Event::kResumed, [old](Training& training) {
    training.optimizer.lr = read_settings(Node(*old, kStateFile)).lr_at(training.schedule_position);
  });
}

std::int64_t setting_of(const Checkpoint& checkpoint, const char* name) {
  return checkpoint.state_node().at("settings").at(name).integer();
}

// Takes a checkpoint with another total for the weights that a new run starts from.
void longer_total_restarts_optimizer(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    Checkpoint& saved = incoming.checkpoint;
    if (!saved.state.is_null() && setting_of(saved, "total") != setting_of(fresh, "total"))
      saved.optimizer = in_memory(fresh).optimizer;
  };
}

// Skips as many batches as the run had made, at whatever size they have now.
void position_counted_in_batches(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    Checkpoint& saved = incoming.checkpoint;
    if (saved.state.is_null() || setting_of(saved, "batch_size") == setting_of(fresh, "batch_size")) return;
    Value& cursor = saved.state["data"]["cursor"];
    cursor = whole(cursor) / setting_of(saved, "batch_size") * setting_of(fresh, "batch_size");
  };
}

void data_fingerprint_unchecked(Seams& seams) { not_restored(seams, "data", "fingerprint"); }

}  // namespace

Faults history_faults() {
  return {{"rotation-keeps-abandoned-run", rotation_keeps_abandoned_run},
          {"latest-follows-abandoned-run", latest_follows_abandoned_run},
          {"numbering-restarts", numbering_restarts},
          {"finished-run-trains-on", finished_run_trains_on},
          {"resume-consumes-checkpoint", resume_consumes_checkpoint},
          {"output-path-stored", output_path_stored},
          {"new-lr-applied-late", new_lr_applied_late},
          {"longer-total-restarts-optimizer", longer_total_restarts_optimizer},
          {"position-counted-in-batches", position_counted_in_batches},
          {"data-fingerprint-unchecked", data_fingerprint_unchecked}};
}

}  // namespace ckptcheck::reference::faults
