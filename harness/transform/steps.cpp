#include "harness/transform/steps.h"

#include <numeric>

#include "harness/tree/assemble.h"
#include "harness/tree/layout.h"
#include "harness/tree/recode.h"

namespace ckptcheck::steps {
namespace {

using Outline = Operation::Outline;

// Negative dimensions count from the end. `extra` admits one that is yet to be made.
std::size_t axis_of(const Tensor& tensor, std::int64_t dim, std::int64_t extra = 0) {
  if (is_packed(tensor.dtype)) throw Error("the elements of {} are packed; cast it first", tensor.show());
  const std::int64_t rank = std::ssize(tensor.shape) + extra;
  if (dim < -rank || dim >= rank) throw Error("{} has no dimension {}", tensor.show(), dim);
  return dim < 0 ? dim + rank : dim;
}

Shape sizes_of(const Operation& operation, const Tensor& tensor, std::size_t axis, std::size_t count) {
  const std::int64_t whole = tensor.shape[axis];
  Shape sizes = operation.sizes;
  if (sizes.empty()) {
    if (count == 0) throw Error("it needs `sizes` to know how many parts to make");
    if (whole % static_cast<std::int64_t>(count) != 0)
      throw Error("dimension {} of {} does not fall into {} equal parts, and there are no `sizes`", axis,
                  tensor.show(), count);
    sizes.assign(count, whole / static_cast<std::int64_t>(count));
  }
  if (count != 0 && sizes.size() != count)
    throw Error("there are {} for {}", counted(std::ssize(sizes), "size"),
                counted(static_cast<long long>(count), "tensor"));
  if (std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) != whole)
    throw Error("the sizes {} do not add up to dimension {} of {}", show_shape(sizes), axis, tensor.show());
  return sizes;
}

Tensors cut(const Tensor& tensor, std::size_t axis, const Shape& sizes) {
  Tensors parts;
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(sliced(tensor, axis, begin, size));
    begin += size;
  }
  return parts;
}

Tensor joined(const Tensors& parts, std::size_t axis) {
  Shape shape = parts[0].shape;
  Shape start(shape.size());
  std::vector<Chunk> chunks;
  for (const Tensor& part : parts) {
    if (part.shape.size() == shape.size()) shape[axis] = part.shape[axis];
    if (part.shape != shape || part.dtype != parts[0].dtype)
      throw Error("{} and {} cannot be joined along dimension {}", parts[0].show(), part.show(), axis);
    chunks.push_back({start, part});
    start[axis] += part.shape[axis];
  }
  shape[axis] = start[axis];
  return assembled(parts[0].dtype, shape, std::move(chunks));
}

// Views one dimension as `groups` rows, and back.
Tensor in_groups(const Tensor& tensor, std::size_t axis, std::int64_t groups) {
  Shape shape = tensor.shape;
  if (groups == 0 || shape[axis] % groups != 0)
    throw Error("dimension {} of {} does not fall into {} equal groups", axis, tensor.show(), groups);
  shape[axis] /= groups;
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), groups);
  return reshaped(tensor, shape);
}

Tensor ungrouped(const Tensor& tensor, std::size_t axis) {
  Shape shape = tensor.shape;
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return reshaped(tensor, shape);
}

std::int64_t groups_of(const Operation& operation, const Shape& sizes) {
  if (operation.groups > 0) return operation.groups;
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0},
                         [](std::int64_t a, std::int64_t b) { return std::gcd(a, b); });
}

// Within each head, the rows (x0, y0, x1, y1, ...) and (x0, x1, ..., y0, y1, ...) are each other's
// transposes.
Tensors swap_in_heads(const Operation& operation, const Tensor& tensor, bool from_pairs) {
  if (operation.heads == 0) throw Error("it needs `heads`");
  const Tensor heads = in_groups(tensor, axis_of(tensor, 0), operation.heads);
  if (heads.shape[1] % 2 != 0)
    throw Error("the {} heads of {} have an odd width", operation.heads, tensor.show());
  return {reshaped(transposed(in_groups(heads, 1, from_pairs ? heads.shape[1] / 2 : 2), 1, 2), tensor.shape)};
}

Tensors cast_to(const Tensor& tensor, DType to) {
  if (tensor.dtype != to && !can_cast(tensor.dtype, to))
    throw Error("{} cannot be cast to {}", tensor.show(), name_of(to));
  return {cast(tensor, to)};
}

}  // namespace

Tensors transpose(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  const Shape dims = operation.dims.empty() ? Shape{-2, -1} : operation.dims;
  return {transposed(in[0], axis_of(in[0], dims[0]), axis_of(in[0], dims[1]))};
}

Tensors split(const Operation& operation, const Tensors& in, const Outline& out) {
  const std::size_t axis = axis_of(in[0], operation.dim);
  return cut(in[0], axis, sizes_of(operation, in[0], axis, out.count));
}

Tensors concatenate(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  return {joined(in, axis_of(in[0], operation.dim))};
}

Tensors stack(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  const std::size_t axis = axis_of(in[0], operation.dim, 1);
  Tensors layers;
  for (Tensor layer : in) {
    if (layer.shape != in[0].shape) throw Error("{} and {} cannot be stacked", in[0].show(), layer.show());
    layer.shape.insert(layer.shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
    layers.push_back(std::move(layer));
  }
  return {joined(layers, axis)};
}

Tensors unstack(const Operation& operation, const Tensors& in, const Outline& out) {
  constexpr std::int64_t kMostLayers = 1'000'000;
  const std::size_t axis = axis_of(in[0], operation.dim);
  const std::int64_t count = in[0].shape[axis];
  if (count == 0 || count > kMostLayers || (out.count != 0 && static_cast<std::int64_t>(out.count) != count))
    throw Error("dimension {} of {} does not give one tensor for each target", axis, in[0].show());
  Tensors layers = cut(in[0], axis, Shape(count, 1));
  for (Tensor& layer : layers) layer.shape.erase(layer.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return layers;
}

Tensors interleave(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  const std::size_t axis = axis_of(in[0], operation.dim);
  Tensors parts =
      in.size() > 1
          ? in
          : cut(in[0], axis, sizes_of(operation, in[0], axis, operation.sizes.empty() ? operation.parts : 0));
  Shape sizes;
  for (const Tensor& part : parts)
    sizes.push_back(part.shape[axis_of(part, static_cast<std::int64_t>(axis))]);
  for (Tensor& part : parts) part = in_groups(part, axis, groups_of(operation, sizes));
  return {ungrouped(joined(parts, axis + 1), axis)};
}

Tensors deinterleave(const Operation& operation, const Tensors& in, const Outline& out) {
  const std::size_t axis = axis_of(in[0], operation.dim);
  Shape sizes = sizes_of(operation, in[0], axis,
                         out.count > 1             ? out.count
                         : operation.sizes.empty() ? operation.parts
                                                   : 0);
  const std::int64_t groups = groups_of(operation, sizes);
  const Tensor rows = in_groups(in[0], axis, groups);
  for (std::int64_t& size : sizes) {
    if (size % groups != 0) throw Error("a part of size {} does not fall into {} equal groups", size, groups);
    size /= groups;
  }
  Tensors parts = cut(rows, axis + 1, sizes);
  for (Tensor& part : parts) part = ungrouped(part, axis);
  return out.count == 1 ? Tensors{joined(parts, axis)} : parts;
}

Tensors rope_permute(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  return swap_in_heads(operation, in[0], true);
}

Tensors rope_unpermute(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  return swap_in_heads(operation, in[0], false);
}

Tensors copy(const Operation& /*operation*/, const Tensors& in, const Outline& out) {
  if (out.count == 0) throw Error("it needs a list of targets");
  Tensors copies(out.count, in[0]);
  return copies;
}

Tensors take_first(const Operation& /*operation*/, const Tensors& in, const Outline& /*out*/) {
  return {in[0]};
}

Tensors cast_forward(const Operation& operation, const Tensors& in, const Outline& /*out*/) {
  if (operation.from && *operation.from != in[0].dtype)
    throw Error("it is declared from {}, but gets {}", name_of(*operation.from), in[0].show());
  return cast_to(in[0], *operation.to);
}

Tensors cast_back(const Operation& /*operation*/, const Tensors& in, const Outline& out) {
  return cast_to(in[0], out.dtype);
}

}  // namespace ckptcheck::steps
