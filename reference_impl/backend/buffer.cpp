#include "reference_impl/backend/buffer.h"

#include "harness/tree/parallel.h"

namespace ckptcheck::reference {
namespace {

void read_floats(const Tensor& tensor, std::uint64_t first, std::span<float> into,
                 std::vector<std::byte>& scratch) {
  if (tensor.dtype == DType::kF32) return tensor.read(first * sizeof(float), std::as_writable_bytes(into));
  const std::size_t width = size_of(tensor.dtype);
  const std::span<const std::byte> stored = tensor.read_elements(first, into.size(), scratch);
  for (std::size_t i = 0; i < into.size(); ++i)
    into[i] = static_cast<float>(decode(tensor.dtype, &stored[i * width]));
}

void upload(const Copy& copy) {
  constexpr std::int64_t kStaged = kChunkBytes / sizeof(float);
  std::vector<float> staged;
  std::vector<std::byte> scratch;
  for (std::int64_t first = 0; first < copy.to->count(); first += kStaged) {
    staged.resize(std::min(kStaged, copy.to->count() - first));
    read_floats(copy.from, first, staged, scratch);
    copy.to->write(staged, first);
  }
}

}  // namespace

Tensor live_tensor(const Floats& buffer, Shape shape) {
  return {DType::kF32, std::move(shape),
          [backend = &buffer.backend(), start = reinterpret_cast<const std::byte*>(buffer.get())](
              std::uint64_t offset, std::span<std::byte> into) { backend->download(into, start + offset); }};
}

void copy_tensors(const std::vector<Copy>& copies) {
  std::vector<Job> jobs;
  for (const Copy& copy : copies) {
    const bool direct = copy.to->backend().uses_host_memory();
    if (!direct) upload(copy);
    jobs.push_back(direct ? Job{copy.from.elements(), copy.from.byte_size()} : Job{0, 0});
  }
  for_each_piece(jobs, [&](const Piece& piece, Buffers& buffers) {
    const Copy& copy = copies[piece.job];
    read_floats(copy.from, piece.first, {copy.to->get() + piece.first, piece.count}, buffers[0]);
  });
}

}  // namespace ckptcheck::reference
