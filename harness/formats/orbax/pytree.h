#pragma once

#include "harness/formats/folder_format.h"

namespace ckptcheck {

// A tree of arrays that Orbax saved, with or without OCDBT. An OCDBT store that another program wrote counts
// too, and its arrays keep their stored names.
bool is_orbax_pytree(const FolderListing& folder);
Checkpoint read_orbax_pytree(const FolderListing& folder);

// One Zarr array in a folder of its own, as T5X and Megatron write them.
bool is_zarr_array(const FolderListing& folder);
Checkpoint read_zarr_array(const FolderListing& folder);

}  // namespace ckptcheck
