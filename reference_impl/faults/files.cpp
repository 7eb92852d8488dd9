#include <algorithm>
#include <atomic>

#include "reference_impl/faults/faults.h"

// Faults in how checkpoints are written, removed and found.
namespace ckptcheck::reference::faults {
namespace {

using Found = std::optional<Checkpoint>;

// Hands the writer the live tensors. It gets its turn only when the loop next waits for it.
void async_live_reference(Seams& seams) {
  seams.background = [](const Checkpoint& live, const Write& write) {
    return std::async(std::launch::deferred, write, live);
  };
}

// Allocates the staging copy once, and fills it only then.
void async_stale_snapshot(Seams& seams) {
  seams.background = [staged = Found()](const Checkpoint& live, const Write& write) mutable {
    if (!staged) staged = in_memory(live);
    staged->state = live.state;
    return write_in_background(*staged, write);
  };
}

void save_error_swallowed(Seams& seams) {
  seams.store = [](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    try {
      store_checkpoint(checkpoint, store, step);
    } catch (const Error&) {
      return;
    }
  };
}

void rotate_before_save(Seams& seams) {
  seams.store = [](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    if (store.keep > 0) remove_older(store.out, step, store.keep - 1);
    write_checkpoint(checkpoint, store.folder_of(step));
  };
}

void on_disk(Seams& seams, const std::function<void(Disk&)>& change) {
  seams.store = [change](const Checkpoint& checkpoint, CheckpointStore store, std::int64_t step) {
    change(store.disk);
    store_checkpoint(checkpoint, store, step);
  };
}

void file_not_synced(Seams& seams) {
  on_disk(seams, [](Disk& disk) { disk.sync_file = [](File& /*file*/) {}; });
}

void folder_not_synced(Seams& seams) {
  on_disk(seams, [](Disk& disk) { disk.sync_folder = [](const fs::path& /*folder*/) {}; });
}

void rename_skipped(Seams& seams) {
  on_disk(seams, [](Disk& disk) {
    disk.stage = [](const fs::path& folder) { return fs::create_directory(folder), folder; };
    disk.publish = [](const fs::path& /*staged*/, const fs::path& /*folder*/) { return fs::path(); };
  });
}

// The last checkpoint takes the new name, and its files are written over.
void in_place_overwrite(Seams& seams) {
  rename_skipped(seams);
  seams.store = [in_place = seams.store](const Checkpoint& checkpoint, const CheckpointStore& store,
                                         std::int64_t step) {
    if (const auto all = list_checkpoints(store.out); !all.empty())
      fs::rename(all.rbegin()->second, store.folder_of(step));
    in_place(checkpoint, store, step);
  };
}

// With no rename, a crash can leave such a checkpoint.
void partial_newest_chosen(Seams& seams) {
  rename_skipped(seams);
  seams.newest = [](const fs::path& out) {
    const auto all = list_checkpoints(out);
    return all.empty() ? Found() : read_checkpoint(all.rbegin()->second);
  };
}

void latest_lexicographic(Seams& seams) {
  seams.newest = [](const fs::path& out) {
    fs::path last;
    for (const auto& [step, folder] : list_checkpoints(out)) last = std::max(last, folder);
    return last.empty() ? Found() : read_checkpoint(last);
  };
}

// A resume follows the file `latest`, and the save at the stop does not update it.
void latest_marker_not_written(Seams& seams) {
  const auto periodic = std::make_shared<std::atomic<std::int64_t>>(-1);
  on_event(seams, Event::kBeforePeriodicSave, [periodic](Training& training) { *periodic = training.step; });
  seams.store = [periodic](const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
    store_checkpoint(checkpoint, store, step);
    if (step <= *periodic) write_file(store.out / "latest", store.folder_of(step).filename().string());
  };
  seams.newest = [](const fs::path& out) {
    return fs::exists(out / "latest") ? read_checkpoint(out / read_file(out / "latest")) : Found();
  };
}

}  // namespace

Faults file_faults() {
  return {{"async-live-reference", async_live_reference},
          {"async-stale-snapshot", async_stale_snapshot},
          {"save-error-swallowed", save_error_swallowed},
          {"rotate-before-save", rotate_before_save},
          {"partial-newest-chosen", partial_newest_chosen},
          {"latest-lexicographic", latest_lexicographic},
          {"latest-marker-not-written", latest_marker_not_written},
          {"in-place-overwrite", in_place_overwrite},
          {"file-not-synced", file_not_synced},
          {"folder-not-synced", folder_not_synced},
          {"rename-skipped", rename_skipped}};
}

}  // namespace ckptcheck::reference::faults
