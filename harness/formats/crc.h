#pragma once

#include "harness/formats/region.h"

// The CRC-32 of zip archives.
namespace ckptcheck {

// As zlib's crc32 computes it, and several times as fast on a processor with carry-less multiplication.
std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t before = 0);

// While one of these lives, the members of each archive that is opened sum up the bytes that anyone reads
// from them. Their checks then read only the rest, so a caller who reads every tensor first reads each byte
// once.
class CrcsWhileReading {
 public:
  CrcsWhileReading();
  CrcsWhileReading(const CrcsWhileReading&) = delete;
  CrcsWhileReading& operator=(const CrcsWhileReading&) = delete;
  ~CrcsWhileReading();

  static bool is_on();
};

// Returns a function that computes the CRC of the member, whose reader it may replace. Both are thread-safe.
std::function<std::uint32_t()> watch_crc(Region& member);

}  // namespace ckptcheck
