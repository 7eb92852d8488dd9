#include "harness/tree/tensor.h"

#include <algorithm>
#include <memory>

#include "harness/tree/value.h"

namespace ckptcheck {

Tensor Tensor::from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  auto owned = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return {dtype, std::move(shape), [owned](std::uint64_t offset, std::span<std::byte> into) {
            std::copy_n(owned->begin() + static_cast<std::ptrdiff_t>(offset), into.size(), into.begin());
          }};
}

Tensor Tensor::from_floats(Shape shape, std::span<const float> values) {
  return from_bytes(DType::kF32, std::move(shape), std::as_bytes(values));
}

Tensor Tensor::from_integers(Shape shape, std::span<const std::int64_t> values) {
  return from_bytes(DType::kI64, std::move(shape), std::as_bytes(values));
}

std::uint64_t Tensor::elements() const {
  std::uint64_t count = 1;
  for (const std::int64_t size : shape) count *= static_cast<std::uint64_t>(size);
  return count;
}

void Tensor::stream(const ByteSink& sink) const {
  const std::uint64_t size = byte_size();
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size, kChunkBytes));
  for (std::uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const auto chunk = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size - offset));
    read(offset, chunk);
    sink(chunk);
  }
}

std::vector<std::byte> Tensor::bytes() const {
  std::vector<std::byte> all(byte_size());
  if (!all.empty()) read(0, all);
  return all;
}

std::vector<double> Tensor::numbers() const {
  std::vector<double> values;
  const std::size_t step = size_of(dtype) / parts_of(dtype);
  stream([&](std::span<const std::byte> chunk) {
    for (std::size_t at = 0; at < chunk.size(); at += step) values.push_back(decode(dtype, &chunk[at]));
  });
  return values;
}

std::string Tensor::show() const { return std::string(name_of(dtype)) + show_shape(shape); }

std::optional<std::uint64_t> checked_byte_size(DType dtype, const Shape& shape) {
  auto size = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t dimension : shape) {
    if (dimension < 0 || __builtin_mul_overflow(size, dimension, &size)) return std::nullopt;
  }
  return size;
}

std::string show_shape(const Shape& shape) { return Value::list_of(shape).show(); }

}  // namespace ckptcheck
