#pragma once

#include "harness/formats/chunks/decompressor.h"

namespace ckptcheck {

// Random access to compressed data that must come to `size` bytes. Reads that go forward, also from several
// threads at once, decode each byte once and need no disk space. Other reads fall back on the inflate cache.
// The memory for all such regions together is bounded.
Region decompressed(const Region& source, std::uint64_t size, Codec codec);

}  // namespace ckptcheck
