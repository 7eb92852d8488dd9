#include "harness/audit/scan.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>

#include "harness/formats/hash.h"
#include "harness/tree/layout.h"
#include "harness/tree/packed.h"
#include "harness/tree/vectors.h"

namespace ckptcheck::audit {
namespace {

// The checksum, the squares and the hash all find a block of this size in the processor's cache.
constexpr std::uint64_t kBlockBytes = std::uint64_t{256} << 10U;

// No square of a float overflows a double, so the sum is finite exactly if every value is.
template <typename Stored, typename Widen>
double sum_of_squares(std::span<const std::byte> bytes, const Widen& widen) {
  static const Vectors kVectors = widest_vectors();
  return with_vectors(kVectors, [&] {
    constexpr std::size_t kLanes = 32;
    const std::size_t count = bytes.size() / sizeof(Stored);
    const auto square = [&](std::size_t index) {
      const double value = widen(load<Stored>(bytes.data(), index));
      return value * value;
    };
    std::array<double, kLanes> sums{};
    std::size_t at = 0;
    for (; at + kLanes <= count; at += kLanes) {
#pragma GCC unroll 1
      for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += square(at + lane);
    }
    for (; at < count; ++at) sums[0] += square(at);
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  });
}

double squares_of(DType dtype, std::span<const std::byte> bytes, std::uint64_t elements) {
  if (dtype == DType::kF32) return sum_of_squares<float>(bytes, [](float value) { return value; });
  if (dtype == DType::kBF16)
    return sum_of_squares<std::uint16_t>(
        bytes, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
  if (dtype == DType::kF16) {
    // Its bits make a float that is 2^112 times too small. The largest exponent stays the largest.
    return 0x1p224 * sum_of_squares<std::uint16_t>(bytes, [](std::uint32_t bits) {
             const std::uint32_t magnitude = (bits & 0x7FFFU) << 13U;
             return std::bit_cast<float>(magnitude | (magnitude >= 0x0F800000U ? 0x7F800000U : 0));
           });
  }
  if (!is_floating(dtype) || !is_decodable(dtype)) return 0;
  std::vector<double> numbers(elements * parts_of(dtype));
  decode_all(dtype, bytes, numbers.data());
  return std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0);
}

TensorScan scan_piece(const ScanRequest& request, const Piece& piece, std::vector<std::byte>& buffer) {
  const Tensor& tensor = *request.tensor;
  const std::uint64_t block =
      is_scattered(tensor) ? piece.count : kBlockBytes / tensor.bytes_in(kLargestBlock) * kLargestBlock;
  std::optional<Hasher> hasher;
  if (request.wants_hash) hasher.emplace().add(std::as_bytes(std::span(&piece.first, 1)));
  TensorScan result;
  for (std::uint64_t done = 0; done < piece.count; done += block) {
    const std::uint64_t count = std::min(block, piece.count - done);
    const std::span<const std::byte> bytes = tensor.read_elements(piece.first + done, count, buffer);
    result.squares += squares_of(tensor.dtype, bytes, count);
    if (hasher) hasher->add(bytes);
  }
  if (hasher) result.hash = std::stoull(hasher->hex(), nullptr, 16);
  return result;
}

}  // namespace

std::vector<TensorScan> scan_tensors(const std::vector<ScanRequest>& requests, const Meter& meter) {
  std::vector<Job> jobs;
  jobs.reserve(requests.size());
  for (const ScanRequest& request : requests)
    jobs.push_back({request.tensor->elements(), request.tensor->byte_size()});
  std::vector<TensorScan> results(requests.size());
  std::mutex mutex;
  const auto work = [&](const Piece& piece, Buffers& buffers) {
    const TensorScan part = scan_piece(requests[piece.job], piece, buffers[0]);
    // Each piece's hash covers its place, so their order does not matter.
    const std::lock_guard lock(mutex);
    results[piece.job].squares += part.squares;
    results[piece.job].hash += part.hash;
  };
  for_each_piece(jobs, work, meter);
  return results;
}

}  // namespace ckptcheck::audit
