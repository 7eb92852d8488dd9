#include "harness/tree/assemble.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "harness/tree/error.h"
#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

void require_inside(const Chunk& chunk, DType dtype, const Shape& shape) {
  bool fits = chunk.tensor.dtype == dtype && chunk.start.size() == shape.size() &&
              chunk.tensor.shape.size() == shape.size();
  for (std::size_t dim = 0; fits && dim < shape.size(); ++dim) {
    fits = chunk.start[dim] >= 0 && chunk.start[dim] <= shape[dim] - chunk.tensor.shape[dim];
  }
  if (fits) return;
  throw Error("the chunk {} at {} does not fit in {}{}", chunk.tensor.show(), show_shape(chunk.start),
              name_of(dtype), show_shape(shape));
}

// Cuts the next dimension at every chunk's edge, and looks at each slab with the chunks that cross it.
// A few chunks whose edges never meet could make that take for ever, so the looks are counted.
void require_cover(std::vector<const Chunk*> chunks, const Shape& shape, Shape& index,
                   std::size_t& looks_left) {
  if (chunks.size() > looks_left) throw Error("its chunks cut it into more slabs than our limit");
  looks_left -= chunks.size();
  const std::size_t dim = index.size();
  if (dim == shape.size()) {
    if (chunks.size() == 1) return;
    throw Error("{} element {}", chunks.empty() ? "no chunk holds" : "several chunks hold",
                show_shape(index));
  }
  std::sort(chunks.begin(), chunks.end(),
            [&](const Chunk* a, const Chunk* b) { return a->start[dim] < b->start[dim]; });
  const auto end_of = [&](const Chunk* chunk) { return chunk->start[dim] + chunk->tensor.shape[dim]; };
  std::vector<const Chunk*> crossing;
  auto next = chunks.begin();
  for (std::int64_t at = 0; at < shape[dim];) {
    std::erase_if(crossing, [&](const Chunk* chunk) { return end_of(chunk) <= at; });
    while (next != chunks.end() && (*next)->start[dim] == at) crossing.push_back(*next++);
    index.push_back(at);
    require_cover(crossing, shape, index, looks_left);
    index.pop_back();
    at = next != chunks.end() ? (*next)->start[dim] : shape[dim];
    for (const Chunk* chunk : crossing) at = std::min(at, end_of(chunk));
  }
}

class Assembly {
 public:
  Assembly(std::size_t width, Shape shape, std::vector<Chunk> chunks)
      : width_(width),
        shape_(std::move(shape)),
        strides_(row_major_strides(shape_)),
        chunks_(std::move(chunks)) {}

  // Both orders are row-major, so what a range of the whole has of a chunk is one range of that chunk.
  void read(std::int64_t first, std::span<std::byte> into) const {
    const auto last = first + static_cast<std::int64_t>(into.size() / width_);
    std::vector<std::byte> buffer;
    for (const Chunk& chunk : chunks_) {
      const std::int64_t begin = count_before(chunk, first);
      const std::int64_t end = count_before(chunk, last);
      if (begin == end) continue;
      const auto target = [&](std::int64_t at) { return into.subspan((place(chunk, at) - first) * width_); };
      const std::int64_t run = run_of(chunk);
      if (begin / run == (end - 1) / run) {
        chunk.tensor.read(begin * width_, target(begin).first((end - begin) * width_));
        continue;
      }
      buffer.resize((end - begin) * width_);
      chunk.tensor.read(begin * width_, buffer);
      for (std::int64_t at = begin; at < end;) {
        const std::int64_t count = std::min(end - at, run - at % run);
        std::memcpy(target(at).data(), &buffer[(at - begin) * width_], count * width_);
        at += count;
      }
    }
  }

 private:
  // How many of the chunk's elements come before an element of the whole.
  std::int64_t count_before(const Chunk& chunk, std::int64_t element) const {
    if (shape_.empty()) return element;
    auto inner = static_cast<std::int64_t>(chunk.tensor.elements());
    std::int64_t count = 0;
    for (std::size_t dim = 0; dim < shape_.size(); element %= strides_[dim++]) {
      const std::int64_t size = chunk.tensor.shape[dim];
      const std::int64_t index = element / strides_[dim] - chunk.start[dim];
      inner /= size;
      count += std::clamp<std::int64_t>(index, 0, size) * inner;
      if (index < 0 || index >= size) break;
    }
    return count;
  }

  // Where one of the chunk's elements lies in the whole.
  std::int64_t place(const Chunk& chunk, std::int64_t element) const {
    std::int64_t at = 0;
    for (std::size_t dim = shape_.size(); dim-- > 0; element /= chunk.tensor.shape[dim]) {
      at += (chunk.start[dim] + element % chunk.tensor.shape[dim]) * strides_[dim];
    }
    return at;
  }

  // How many of its elements at a time are neighbours in the whole too.
  std::int64_t run_of(const Chunk& chunk) const {
    std::int64_t run = 1;
    for (std::size_t dim = shape_.size(); dim-- > 0;) {
      run *= chunk.tensor.shape[dim];
      if (chunk.tensor.shape[dim] != shape_[dim]) break;
    }
    return run;
  }

  std::size_t width_;
  Shape shape_, strides_;
  std::vector<Chunk> chunks_;
};

}  // namespace

Tensor assembled(DType dtype, Shape shape, std::vector<Chunk> chunks) {
  if (!checked_byte_size(dtype, shape)) throw Error("the shape {} is not a size", show_shape(shape));
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.tensor.elements() == 0; });
  std::vector<const Chunk*> all;
  for (const Chunk& chunk : chunks) {
    require_inside(chunk, dtype, shape);
    all.push_back(&chunk);
  }
  Shape index;
  std::size_t looks_left = 1'000'000 + 1000 * chunks.size();
  require_cover(all, shape, index, looks_left);
  if (chunks.size() == 1) return reshaped(chunks[0].tensor, shape);
  const auto assembly = std::make_shared<const Assembly>(size_of(dtype), shape, std::move(chunks));
  return {dtype, std::move(shape), [assembly, dtype](std::uint64_t offset, std::span<std::byte> into) {
            read_in_units(size_of(dtype), offset, into, [&](std::uint64_t first, std::span<std::byte> whole) {
              assembly->read(static_cast<std::int64_t>(first), whole);
            });
          }};
}

}  // namespace ckptcheck
