#include "harness/formats/chunks/grid.h"

#include <algorithm>

#include "harness/tree/assemble.h"
#include "harness/tree/error.h"
#include "harness/tree/layout.h"

namespace ckptcheck {

ChunkGrid::ChunkGrid(const std::string& name, DType dtype, Shape shape, Shape chunk,
                     std::uint64_t& chunks_left)
    : dtype_(dtype), shape_(std::move(shape)), chunk_(std::move(chunk)) {
  if (!checked_byte_size(dtype_, shape_) || !checked_byte_size(dtype_, chunk_) ||
      shape_.size() != chunk_.size() || std::ranges::count(chunk_, 0) > 0)
    throw Error("{}: an array of shape {} cannot have chunks of shape {}; it is corrupt", name,
                show_shape(shape_), show_shape(chunk_));
  for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
    counts_.push_back(shape_[dim] / chunk_[dim] + (shape_[dim] % chunk_[dim] != 0 ? 1 : 0));
    count_ *= counts_.back();
  }
  if (count_ > chunks_left)
    throw Error("{}: the arrays have more than {} chunks, which is our limit", name, kMostChunks);
  chunks_left -= count_;
}

Tensor ChunkGrid::join(const std::function<ByteReader(const Shape&)>& chunk_at) const {
  if (count_ == 0) return Tensor::zeros(dtype_, shape_);
  std::vector<Chunk> chunks;
  Shape index(shape_.size());
  for (std::uint64_t number = 0; number < count_; ++number) {
    Chunk chunk{index, {dtype_, chunk_, chunk_at(index)}};
    for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
      chunk.start[dim] *= chunk_[dim];
      if (const std::int64_t rest = shape_[dim] - chunk.start[dim]; rest < chunk_[dim])
        chunk.tensor = sliced(chunk.tensor, dim, 0, rest);
    }
    chunks.push_back(std::move(chunk));
    for (std::size_t dim = index.size(); dim-- > 0; index[dim] = 0) {
      if (++index[dim] < counts_[dim]) break;
    }
  }
  return assembled(dtype_, shape_, std::move(chunks));
}

ByteReader repeating(std::string element) {
  if (element.find_first_not_of('\0') == std::string::npos) return Tensor::zeros(DType::kU8, {}).read;
  return [element = std::move(element)](std::uint64_t offset, std::span<std::byte> into) {
    for (std::byte& byte : into) byte = static_cast<std::byte>(element[offset++ % element.size()]);
  };
}

}  // namespace ckptcheck
