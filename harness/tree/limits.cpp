#include "harness/tree/limits.h"

#include "harness/tree/text.h"

namespace ckptcheck {

void TreeSize::add(const TreeSize& branch, std::size_t name_size) {
  keys += branch.keys;
  key_bytes += branch.key_bytes + branch.keys * static_cast<double>(name_size);
}

void TreeSize::require_within_limits() const {
  if (keys > kMostKeys) throw LimitError("has more than {} keys, which is our limit", kMostKeys);
  if (key_bytes > kMostKeyBytes)
    throw LimitError("its keys together are longer than {}, which is our limit", show_bytes(kMostKeyBytes));
}

}  // namespace ckptcheck
