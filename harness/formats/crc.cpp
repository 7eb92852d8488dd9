#include "harness/formats/crc.h"

#include <zlib.h>

#include <cstring>
#include <map>
#include <mutex>

#include "harness/tree/vectors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ckptcheck {
namespace {

std::uint32_t zlib_crc(std::span<const std::byte> bytes, std::uint32_t before) {
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

#ifdef __x86_64__

// Each block is multiplied by x^(8 * kFold) modulo the polynomial and added to the next, which keeps the CRC.
// zlib then has only the last block to sum up.
constexpr std::size_t kFold = 256;
using Block = std::array<std::byte, kFold>;

// x^exponent modulo the polynomial, with its bits in the order in which the multiplication needs them.
constexpr long long power_of_x(std::size_t exponent) {
  std::uint32_t remainder = 0x80000000U;
  for (; exponent > 0; --exponent) remainder = (remainder >> 1U) ^ ((remainder & 1U) != 0 ? 0xEDB88320U : 0);
  return 2 * static_cast<long long>(remainder);
}
constexpr long long kForLowHalf = power_of_x(8 * kFold + 32), kForHighHalf = power_of_x(8 * kFold - 32);

[[gnu::target("pclmul")]] void fold_by_16(Block& block, std::span<const std::byte> rest) {
  const __m128i factors = _mm_set_epi64x(kForHighHalf, kForLowHalf);
  for (std::size_t at = 0; at < rest.size(); at += sizeof(__m128i)) {
    auto* lane = reinterpret_cast<__m128i*>(&block[at % kFold]);
    const __m128i sum = _mm_loadu_si128(lane);
    _mm_storeu_si128(lane, _mm_clmulepi64_si128(sum, factors, 0x00) ^
                               _mm_clmulepi64_si128(sum, factors, 0x11) ^
                               _mm_loadu_si128(reinterpret_cast<const __m128i*>(&rest[at])));
  }
}

[[gnu::target("avx512f,vpclmulqdq")]] void fold_by_64(Block& block, std::span<const std::byte> rest) {
  constexpr std::size_t kWidth = sizeof(__m512i);
  const __m512i factors = _mm512_set4_epi64(kForHighHalf, kForLowHalf, kForHighHalf, kForLowHalf);
  __m512i sums[kFold / kWidth];  // std::array would drop the type's alignment
  std::memcpy(sums, block.data(), kFold);
  for (const std::byte* next = rest.data(); next != rest.data() + rest.size();) {
    for (__m512i& sum : sums) {
      sum = _mm512_clmulepi64_epi128(sum, factors, 0x00) ^ _mm512_clmulepi64_epi128(sum, factors, 0x11) ^
            _mm512_loadu_si512(next);
      next += kWidth;
    }
  }
  std::memcpy(block.data(), sums, kFold);
}

#endif

std::atomic<int> watchers = 0;

// The CRCs of the parts of a member that have been read.
class CrcsOfReads {
 public:
  explicit CrcsOfReads(Region member) : member_(std::move(member)) {}

  void read(std::uint64_t offset, std::span<std::byte> into) {
    constexpr std::size_t kMostParts = 1024;
    member_.read(offset, into);
    if (into.empty()) return;
    const Part part{offset + into.size(), crc32_of(into)};
    const std::lock_guard lock(mutex_);
    const auto next = parts_.lower_bound(offset);
    const auto previous = next != parts_.begin() ? std::prev(next) : parts_.end();
    if ((next != parts_.end() && next->first < part.end) ||
        (previous != parts_.end() && previous->second.end > offset))
      return;
    const bool extends = previous != parts_.end() && previous->second.end == offset;
    if (!extends && parts_.size() == kMostParts) return;
    Part& own =
        extends ? append(previous->second, offset, part) : parts_.emplace_hint(next, offset, part)->second;
    if (next == parts_.end() || next->first != own.end) return;
    append(own, next->first, next->second);
    parts_.erase(next);
  }

  std::uint32_t total() {
    const std::lock_guard lock(mutex_);
    Part whole;
    for (const auto& [offset, part] : parts_) {
      whole.crc = crc_of(member_.part(whole.end, offset - whole.end, ""), whole.crc);
      append(whole, offset, part);
    }
    return crc_of(member_.part(whole.end, member_.size - whole.end, ""), whole.crc);
  }

  static std::uint32_t crc_of(const Region& region, std::uint32_t crc) {
    if (region.size > 0)
      region.opaque().stream([&](std::span<const std::byte> bytes) { crc = crc32_of(bytes, crc); });
    return crc;
  }

 private:
  struct Part {
    std::uint64_t end = 0;
    std::uint32_t crc = 0;
  };

  static Part& append(Part& first, std::uint64_t offset, const Part& second) {
    first = {second.end, static_cast<std::uint32_t>(crc32_combine(
                             first.crc, second.crc, static_cast<z_off_t>(second.end - offset)))};
    return first;
  }

  Region member_;
  std::mutex mutex_;
  std::map<std::uint64_t, Part> parts_;  // by where they start; none overlaps or touches another
};

}  // namespace

std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t before) {
#ifdef __x86_64__
  static const auto kFolder = widest_vectors() == Vectors::kAvx512 && __builtin_cpu_supports("vpclmulqdq")
                                  ? fold_by_64
                              : __builtin_cpu_supports("pclmul") ? fold_by_16
                                                                 : nullptr;
  if (kFolder != nullptr && bytes.size() >= 2 * kFold) {
    const std::size_t folded = bytes.size() / kFold * kFold;
    Block block;
    std::memcpy(block.data(), bytes.data(), kFold);
    // The register's starting value goes into the data, and zlib is given one that starts at 0.
    for (unsigned i = 0; i < sizeof before; ++i) block[i] ^= static_cast<std::byte>(~before >> (8 * i));
    kFolder(block, bytes.subspan(kFold, folded - kFold));
    return zlib_crc(bytes.subspan(folded), zlib_crc(block, ~0U));
  }
#endif
  return zlib_crc(bytes, before);
}

CrcsWhileReading::CrcsWhileReading() { ++watchers; }
CrcsWhileReading::~CrcsWhileReading() { --watchers; }
bool CrcsWhileReading::is_on() { return watchers > 0; }

std::function<std::uint32_t()> watch_crc(Region& member) {
  if (!CrcsWhileReading::is_on()) return [member] { return CrcsOfReads::crc_of(member, 0); };
  const auto crcs = std::make_shared<CrcsOfReads>(member);
  member.read = [crcs](std::uint64_t offset, std::span<std::byte> into) { crcs->read(offset, into); };
  return [crcs] { return crcs->total(); };
}

}  // namespace ckptcheck
