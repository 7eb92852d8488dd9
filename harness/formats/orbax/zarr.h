#pragma once

#include "harness/formats/array_type.h"
#include "harness/formats/chunks/grid.h"
#include "harness/formats/orbax/ocdbt.h"

namespace ckptcheck {

// Reads the arrays of Zarr 2 and 3 in a key-value store. Each is removed from the store as it is read.
class ZarrReader {
 public:
  struct Array {
    ArrayType type;
    Tensor tensor;
  };

  // Zarr takes a chunk that is not stored to hold the fill value. If the writer is known to store every
  // chunk, a missing one is an error instead. `name` starts that error.
  ZarrReader(StoredValues& store, std::string name, bool has_every_chunk)
      : store_(store), name_(std::move(name)), has_every_chunk_(has_every_chunk) {}

  Words arrays() const;                                // the paths of those that are left
  std::optional<Array> take(const std::string& path);  // empty if there is none

 private:
  StoredValues& store_;
  std::string name_;
  bool has_every_chunk_;
  std::uint64_t chunks_left_ = kMostChunks;
};

}  // namespace ckptcheck
