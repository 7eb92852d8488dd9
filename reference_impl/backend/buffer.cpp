#include "reference_impl/backend/buffer.h"

namespace ckptcheck::reference {

Tensor live_tensor(const Floats& buffer, Shape shape) {
  return {DType::kF32, std::move(shape),
          [backend = &buffer.backend(), start = reinterpret_cast<const std::byte*>(buffer.get())](
              std::uint64_t offset, std::span<std::byte> into) { backend->download(into, start + offset); }};
}

void copy_tensor(const Tensor& tensor, const Floats& buffer) {
  const std::size_t width = size_of(tensor.dtype);
  float* next = buffer.get();
  std::vector<float> converted;
  tensor.stream([&](std::span<const std::byte> chunk) {
    if (tensor.dtype != DType::kF32) {
      converted.clear();
      for (std::size_t at = 0; at < chunk.size(); at += width) {
        converted.push_back(static_cast<float>(decode(tensor.dtype, &chunk[at])));
      }
      chunk = std::as_bytes(std::span(converted));
    }
    buffer.backend().upload(next, chunk);
    const std::size_t count = chunk.size() / sizeof(float);
    next += count;
  });
}

}  // namespace ckptcheck::reference
