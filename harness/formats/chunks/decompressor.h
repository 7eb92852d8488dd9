#pragma once

#include "harness/formats/region.h"

// Decompression from front to back, in memory that does not grow with the data.
namespace ckptcheck {

class Decompressor {
 public:
  virtual ~Decompressor() = default;

  // Gives the next bytes, and how many there were: fewer than asked for only at the end. Throws an Error that
  // names the source if that is damaged.
  virtual std::size_t read(std::span<std::byte> into) = 0;
  virtual std::size_t memory() const = 0;  // about how many bytes it holds
};

using Codec = std::function<std::unique_ptr<Decompressor>(const Region& source)>;

std::unique_ptr<Decompressor> zstd_decompressor(const Region& source);
std::unique_ptr<Decompressor> zlib_decompressor(const Region& source);  // reads gzip too
std::unique_ptr<Decompressor> blosc_decompressor(const Region& source);

// The most that Blosc may put in one block, and HDF5 in one shuffled chunk. These are decoded whole.
inline constexpr std::uint64_t kLargestWholeBlock = std::uint64_t{64} << 20U;

// HDF5's shuffle stores the first bytes of all elements, then their second bytes, and so on.
Codec unshuffler(std::size_t width);

}  // namespace ckptcheck
