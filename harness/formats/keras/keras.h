#pragma once

#include "harness/formats/folder_format.h"
#include "harness/formats/zip.h"

// What Keras adds to HDF5. A file that another program wrote is read as it is.
namespace ckptcheck {

Checkpoint read_keras_hdf5(const Region& file);

bool is_keras_archive(const ZipArchive& archive);
Checkpoint read_keras_archive(const Region& file, ZipArchive archive);

// What a .keras archive holds, saved with zipped=False.
bool is_keras_folder(const FolderListing& folder);
Checkpoint read_keras_folder(const FolderListing& folder);

// NAME.weights.json lists the shards that save_weights wrote with max_shard_size.
bool is_keras_index(const fs::path& file);
Checkpoint read_keras_shards(const fs::path& index);  // the keys are as in one .weights.h5

// In a folder, the keys of each set of shards start with the name of its index.
bool has_keras_index(const FolderListing& folder);
Checkpoint read_keras_indexes(const FolderListing& folder);

}  // namespace ckptcheck
