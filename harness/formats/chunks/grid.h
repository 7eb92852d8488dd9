#pragma once

#include "harness/tree/tensor.h"

namespace ckptcheck {

// The most chunks of one file's or one folder's arrays together.
inline constexpr std::uint64_t kMostChunks = 1'000'000;

// An array that is cut into chunks of one shape. Those at its edges reach past it.
class ChunkGrid {
 public:
  // Takes its chunks out of `chunks_left`. Throws an Error that starts with `name` if there are not as many,
  // or if the shapes are no sizes or do not go together.
  ChunkGrid(const std::string& name, DType dtype, Shape shape, Shape chunk, std::uint64_t& chunks_left);

  std::uint64_t count() const { return count_; }
  std::uint64_t chunk_bytes() const { return Tensor{dtype_, chunk_}.byte_size(); }

  // `chunk_at` gives the row-major bytes of a whole chunk, from its index in the grid. It is called for each
  // in row-major order.
  Tensor join(const std::function<ByteReader(const Shape& index)>& chunk_at) const;

 private:
  DType dtype_;
  Shape shape_, chunk_, counts_;
  std::uint64_t count_ = 1;
};

// Bytes that are `element` again and again.
ByteReader repeating(std::string element);

}  // namespace ckptcheck
