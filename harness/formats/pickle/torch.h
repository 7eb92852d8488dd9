#pragma once

#include "harness/formats/pickle/walk.h"

namespace ckptcheck::pickle {

// A persistent id that stands for a storage.
struct StorageId {
  std::string key;
  DType dtype;
  std::int64_t elements;
};

std::optional<StorageId> storage_id(const Object& object);

// The type that a global such as torch.bfloat16 stands for. Two F4 elements are one of torch's.
std::optional<DType> torch_dtype(std::string_view global);

// Where the file that holds a pickle keeps its storages.
struct Storages {
  std::function<Region(const std::string& key)> find;  // throws if there is none; empty in a plain pickle
  std::function<Tensor(const Region&)>
      open_embedded;  // a storage that was pickled as a legacy file; may be empty
  bool big_endian = false;
  std::function<bool(const std::string& key)> is_unwritten;  // as torch.serialization.skip_data leaves it
};

// PyTorch's tensors, parameters and storages. The pickle must outlive the rebuilder.
Rebuilder torch_rebuilder(const Pickle& pickle, Storages storages);

}  // namespace ckptcheck::pickle
