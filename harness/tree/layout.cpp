#include "harness/tree/layout.h"

#include <algorithm>
#include <cstring>

namespace ckptcheck {
namespace {

constexpr std::int64_t kWindowBytes = std::int64_t{256} << 10;
// Reading past a gap of this size costs about as much as one more system call.
constexpr std::int64_t kGapBytes = 2048;

// One dimension of a box of elements, with its steps in the source and in the result, in bytes.
struct Axis {
  std::int64_t size, from, to;
};
using Box = std::vector<Axis>;

template <std::size_t Width>
void copy_row(const Axis& row, const std::byte* from, std::byte* to) {
  for (std::int64_t i = 0; i < row.size; ++i) std::memcpy(to + i * row.to, from + i * row.from, Width);
}

// Copies a box of elements out of a reader, in few reads.
class Gatherer {
 public:
  Gatherer(const ByteReader& source, std::int64_t width) : source_(source), width_(width) {}

  void gather(Box box, std::int64_t from, std::byte* to) {
    std::erase_if(box, [](const Axis& axis) { return axis.size == 1; });
    std::sort(box.begin(), box.end(), [](const Axis& a, const Axis& b) { return a.from > b.from; });
    if (box.empty() || (box.size() == 1 && box[0].from == width_ && box[0].to == width_)) {
      return source_(from, {to, static_cast<std::size_t>(extent(box))});
    }
    const Axis outer = box[0];
    const std::span<const Axis> inner = std::span(box).subspan(1);
    const std::int64_t run = extent(inner);
    const bool apart = outer.from - run > kGapBytes;
    const std::int64_t needed = apart ? outer.size * run : extent(box);
    if (needed > kWindowBytes || !is_dense(inner)) {
      box[0].size = outer.size / 2;
      gather(box, from, to);
      box[0].size = outer.size - outer.size / 2;
      return gather(box, from + outer.size / 2 * outer.from, to + outer.size / 2 * outer.to);
    }
    window_.resize(std::max<std::size_t>(window_.size(), needed));
    if (apart) {
      for (std::int64_t i = 0; i < outer.size; ++i)
        source_(from + i * outer.from, std::span(window_).subspan(i * run, run));
      box[0].from = run;
    } else {
      source_(from, std::span(window_).first(needed));
    }
    std::sort(box.begin(), box.end(), [](const Axis& a, const Axis& b) { return a.to > b.to; });
    copy(box, window_.data(), to);
  }

 private:
  std::int64_t extent(std::span<const Axis> box) const {
    std::int64_t bytes = width_;
    for (const Axis& axis : box) bytes += (axis.size - 1) * axis.from;
    return bytes;
  }

  bool is_dense(std::span<const Axis> box) const {
    return box.empty() || (box[0].from - extent(box.subspan(1)) <= kGapBytes && is_dense(box.subspan(1)));
  }

  void copy(std::span<const Axis> box, const std::byte* from, std::byte* to) const {
    const Axis& axis = box[0];
    if (box.size() > 1) {
      for (std::int64_t i = 0; i < axis.size; ++i)
        copy(box.subspan(1), from + i * axis.from, to + i * axis.to);
    } else if (axis.from == width_ && axis.to == width_) {
      std::memcpy(to, from, axis.size * width_);
    } else if (width_ == 4) {
      copy_row<4>(axis, from, to);
    } else if (width_ == 2) {
      copy_row<2>(axis, from, to);
    } else {
      for (std::int64_t i = 0; i < axis.size; ++i)
        std::memcpy(to + i * axis.to, from + i * axis.from, width_);
    }
  }

  const ByteReader& source_;
  std::int64_t width_;
  std::vector<std::byte> window_;
};

// The reader of a strided tensor. A view of such a view changes these numbers instead of stacking readers.
struct Strides {
  ByteReader source;
  std::size_t width;
  Shape shape, steps;
  std::uint64_t start;

  void operator()(std::uint64_t offset, std::span<std::byte> into) const {
    read_in_units(width, offset, into, [&](std::uint64_t first, std::span<std::byte> whole) {
      const auto bytes = static_cast<std::int64_t>(width);
      const Shape inner = row_major_strides(shape);
      Gatherer gatherer(source, bytes);
      auto at = static_cast<std::int64_t>(first);
      // A range of a row-major array is a few boxes: each time, the largest that starts here and fits.
      while (!whole.empty()) {
        const std::int64_t left = std::ssize(whole) / bytes;
        auto from = static_cast<std::int64_t>(start);
        std::int64_t taken = 1;
        Box box;
        for (std::size_t dim = 0; dim < shape.size(); ++dim) {
          const std::int64_t index = at / inner[dim] % shape[dim];
          from += index * steps[dim];
          if (at % inner[dim] != 0 || inner[dim] > left) continue;
          const std::int64_t size = std::min(shape[dim] - index, left / inner[dim]);
          box.push_back({size, size > 1 ? steps[dim] * bytes : 0, inner[dim] * bytes});
          taken *= size;
        }
        gatherer.gather(std::move(box), from * bytes, whole.data());
        at += taken;
        whole = whole.subspan(taken * bytes);
      }
    });
  }
};

Strides strides_of(const Tensor& tensor) {
  const auto* view = tensor.read.target<Strides>();
  if (view != nullptr && view->shape == tensor.shape && view->width == size_of(tensor.dtype)) return *view;
  return {tensor.read, size_of(tensor.dtype), tensor.shape, row_major_strides(tensor.shape), 0};
}

}  // namespace

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t dim = shape.size(); dim > 1; --dim) strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

Tensor strided(ByteReader source, DType dtype, const Shape& shape, const Shape& strides,
               std::uint64_t offset) {
  const Shape plain = row_major_strides(shape);
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && strides[dim] != plain[dim])
      return {dtype, shape, Strides{std::move(source), size_of(dtype), shape, strides, offset}};
  }
  return {dtype, shape, starting_at(std::move(source), offset * size_of(dtype))};
}

bool is_scattered(const Tensor& tensor) { return tensor.read.target<Strides>() != nullptr; }

bool has_scattered_rows(const Tensor& tensor) {
  const auto* view = tensor.read.target<Strides>();
  return view != nullptr && view->shape == tensor.shape &&
         view->steps.back() > kGapBytes / static_cast<std::int64_t>(view->width);
}

Tensor transposed(const Tensor& tensor, std::size_t first, std::size_t second) {
  Strides view = strides_of(tensor);
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.steps[first], view.steps[second]);
  return strided(view.source, tensor.dtype, view.shape, view.steps, view.start);
}

Tensor sliced(const Tensor& tensor, std::size_t dim, std::int64_t begin, std::int64_t size) {
  Strides view = strides_of(tensor);
  view.shape[dim] = size;
  return strided(view.source, tensor.dtype, view.shape, view.steps, view.start + begin * view.steps[dim]);
}

Tensor reshaped(const Tensor& tensor, Shape shape) { return {tensor.dtype, std::move(shape), tensor.read}; }

}  // namespace ckptcheck
