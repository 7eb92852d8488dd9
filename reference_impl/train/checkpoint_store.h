#pragma once

#include <map>
#include <optional>

#include "reference_impl/train/checkpoint.h"

// The numbered checkpoints of one output folder.
namespace ckptcheck::reference {

struct CheckpointStore {
  fs::path out;
  std::int64_t keep = 0;  // how many; 0 for all
  Disk disk;

  fs::path folder_of(std::int64_t step) const;
};

// The folders that are named like checkpoints, complete or not, by step.
std::map<std::int64_t, fs::path> list_checkpoints(const fs::path& out);

// Of our checkpoints before `step`, removes all but the newest `spared` that are complete. A file that we did
// not write is never removed.
void remove_older(const fs::path& out, std::int64_t step, std::int64_t spared);

// Writes the checkpoint, and only then removes those that the store no longer keeps.
void store_checkpoint(const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step);

// For a run that goes on from an older checkpoint. Those after `step` belong to a line that it abandons, and
// would outrank its saves. They are moved into a new folder named `abandoned-` and six characters.
void set_later_aside(const fs::path& out, std::int64_t step);

// The highest step that verifies; a warning names each that is passed over. Empty if there is no checkpoint.
// Throws an Error if there are some and none verifies, since a fresh start would hide that.
std::optional<Checkpoint> read_newest_checkpoint(const fs::path& out);

}  // namespace ckptcheck::reference
