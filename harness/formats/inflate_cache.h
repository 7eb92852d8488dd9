#pragma once

#include "harness/formats/region.h"

namespace ckptcheck {

// Gives a stream's bytes from its start, until it ends or `take` returns false.
using Decoder = std::function<void(const std::function<bool(std::span<const std::byte>)>& take)>;

// Random access to a stream that decodes only from its start, and that must come to `size` bytes. A read past
// its beginning decodes it into an unnamed temporary file, so memory does not grow with it. The result takes
// the place of `encoded`, which is what `decode` reads.
Region with_inflate_cache(const Region& encoded, std::uint64_t size, Decoder decode);

}  // namespace ckptcheck
