#include "harness/tree/tensor.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "harness/tree/error.h"
#include "harness/tree/value.h"

namespace ckptcheck {

namespace {

Tensor owning(DType dtype, Shape shape, std::vector<std::byte> bytes) {
  Tensor tensor{dtype, std::move(shape)};
  tensor.read = [owned = std::make_shared<const std::vector<std::byte>>(std::move(bytes))](
                    std::uint64_t offset, std::span<std::byte> into) {
    std::copy_n(owned->begin() + static_cast<std::ptrdiff_t>(offset), into.size(), into.begin());
  };
  return tensor;
}

}  // namespace

std::uint64_t Storage::new_id() {
  static std::atomic<std::uint64_t> last;
  return ++last;
}

Tensor Tensor::from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  return owning(dtype, std::move(shape), {bytes.begin(), bytes.end()});
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  return {dtype, std::move(shape), [](std::uint64_t, std::span<std::byte> into) {
            std::fill(into.begin(), into.end(), std::byte{0});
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

std::span<const std::byte> Tensor::read_elements(std::uint64_t first, std::uint64_t count,
                                                 std::vector<std::byte>& buffer) const {
  const std::size_t size = bytes_in(count);
  if (buffer.size() < size) buffer.resize(size);
  if (size > 0) read(bytes_in(first), std::span(buffer).first(size));
  return std::span(buffer).first(size);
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
  if (!is_decodable(dtype)) throw Error("the values of a {} tensor cannot be decoded", name_of(dtype));
  std::vector<double> values(elements() * parts_of(dtype));
  decode_all(dtype, bytes(), values.data());
  return values;
}

Tensor Tensor::in_memory() const { return owning(dtype, shape, bytes()); }

bool Tensor::is_tied_to(const Tensor& other) const {
  return storage.id != 0 && storage == other.storage && dtype == other.dtype && shape == other.shape;
}

std::string Tensor::show() const { return std::string(name_of(dtype)) + show_shape(shape); }

std::optional<std::uint64_t> checked_byte_size(DType dtype, const Shape& shape) {
  if (shape.size() > kHighestRank) return std::nullopt;
  // Empty dimensions are left out, so that the strides of an empty tensor cannot overflow either.
  auto size = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t dimension : shape) {
    if (dimension < 0 || (dimension > 0 && __builtin_mul_overflow(size, dimension, &size)))
      return std::nullopt;
  }
  const Tensor tensor{dtype, shape};
  return tensor.elements() % block_of(dtype) == 0 ? std::optional(tensor.byte_size()) : std::nullopt;
}

std::string show_shape(const Shape& shape) { return Value::list_of(shape).show(); }

ByteReader starting_at(ByteReader source, std::uint64_t start) {
  struct Shifted {
    ByteReader source;
    std::uint64_t start;
    void operator()(std::uint64_t offset, std::span<std::byte> into) const { source(start + offset, into); }
  };
  if (const auto* shifted = source.target<Shifted>()) return Shifted{shifted->source, shifted->start + start};
  return start == 0 ? source : Shifted{std::move(source), start};
}

void read_in_units(std::size_t width, std::uint64_t offset, std::span<std::byte> into,
                   const std::function<void(std::uint64_t, std::span<std::byte>)>& read) {
  if (into.empty()) return;
  const std::size_t skipped = offset % width;
  if (skipped == 0 && into.size() % width == 0) return read(offset / width, into);
  std::vector<std::byte> whole((skipped + into.size() + width - 1) / width * width);
  read(offset / width, whole);
  std::copy_n(whole.begin() + static_cast<std::ptrdiff_t>(skipped), into.size(), into.begin());
}

}  // namespace ckptcheck
