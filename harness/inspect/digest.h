#pragma once

#include "harness/tree/parallel.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// SHA-256, in hexadecimal, of a tensor's row-major, little-endian bytes.
struct Digest {
  std::string bytes;
  std::string dequantised;  // of its values as F32, if its type is packed and decodable
};

using Digests = std::map<std::string, Digest, std::less<>>;

Digests digests_of(const Tree& tree, const Meter& meter = {});

}  // namespace ckptcheck
