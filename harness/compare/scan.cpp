#include "harness/compare/scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "harness/tree/packed.h"
#include "harness/tree/vectors.h"

namespace ckptcheck {
namespace {

// A lane says how a stored number is widened for arithmetic: its `value`, and its `rank` among the values of
// its type.
template <typename T, typename R>
struct SignAndMagnitude {
  using Bits = T;
  using Real = R;
  using Rank = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  static constexpr Rank kSign = Rank{1} << (8 * sizeof(T) - 1);
  static constexpr bool kWhole = false;
  static Rank rank(Rank bits) {
    const Rank negative = Rank{0} - (bits >> (8 * sizeof(T) - 1));
    return kSign + (((bits & (kSign - 1)) ^ negative) - negative);
  }
};

struct Double : SignAndMagnitude<std::uint64_t, double> {
  static double value(Rank bits) { return std::bit_cast<double>(bits); }
};

struct Single : SignAndMagnitude<std::uint32_t, float> {
  static float value(Rank bits) { return std::bit_cast<float>(bits); }
};

struct Brain : SignAndMagnitude<std::uint16_t, float> {
  static float value(Rank bits) { return std::bit_cast<float>(bits << 16U); }
};

// These give the magnitude's bits a float's exponent, without ever computing on a subnormal float.
struct Half : SignAndMagnitude<std::uint16_t, float> {
  static float value(Rank bits) {
    const Rank magnitude = bits & 0x7FFFU;
    const Rank normal = (magnitude << 13U) + (magnitude >= 0x7C00 ? 0x70000000 : 0x38000000);
    const auto small = std::bit_cast<Rank>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const Rank is_small = magnitude < 0x400 ? ~Rank{0} : 0;
    return std::bit_cast<float>((small & is_small) | (normal & ~is_small) | (bits & kSign) << 16U);
  }
};

template <DType Type>
struct OneByte : SignAndMagnitude<std::uint8_t, float> {
  static inline const std::array<float, 256> values = [] {
    std::array<float, 256> all{};
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto bits = static_cast<std::byte>(i);
      all.at(i) = static_cast<float>(decode(Type, &bits));
    }
    return all;
  }();
  static float value(Rank bits) { return values[bits]; }
  static Rank rank(Rank bits) { return Type == DType::kF8E8M0 ? bits : SignAndMagnitude::rank(bits); }
};

template <typename T>
struct Whole : SignAndMagnitude<std::make_unsigned_t<T>, std::conditional_t<(sizeof(T) > 2), double, float>> {
  using Rank = typename Whole::SignAndMagnitude::Rank;
  using Real = typename Whole::SignAndMagnitude::Real;
  static constexpr bool kWhole = true;
  static Real value(Rank bits) { return static_cast<Real>(static_cast<T>(bits)); }
  static Rank rank(Rank bits) { return std::is_signed_v<T> ? bits ^ Whole::kSign : bits; }
};

// Written without branches, so that the compiler vectorises it: floats that are not negative order as their
// bits do. A tolerance is applied in double precision, so that its edge is exact.
template <typename Lane, bool Tolerant>
Tally scan(const std::byte* actual, const std::byte* expected, std::size_t count, Bounds bounds) {
  using Real = std::conditional_t<Tolerant, double, typename Lane::Real>;
  using Word = std::conditional_t<sizeof(Real) == 8, std::int64_t, std::int32_t>;
  using Rank = typename Lane::Rank;
  constexpr Word kInfinity = std::bit_cast<Word>(std::numeric_limits<Real>::infinity());
  const auto bits = [](Real number) { return std::bit_cast<Word>(std::abs(number)); };
  const auto mask = [](bool condition) { return -static_cast<Word>(condition); };
  // Narrow types are widened first: a loop that mixes two widths spends half of its time on shuffles.
  constexpr bool kNarrow = sizeof(typename Lane::Bits) < sizeof(Rank);
  std::array<std::array<Rank, kLongestScan>, 2> wide;
  for (std::size_t i = 0; kNarrow && i < count; ++i) {
    wide[0][i] = load<typename Lane::Bits>(actual, i);
    wide[1][i] = load<typename Lane::Bits>(expected, i);
  }
  Word misfits = 0, counted = 0, absolute = 0, relative = 0;
  Rank ulp = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Rank x = kNarrow ? wide[0][i] : load<Rank>(actual, i);
    const Rank y = kNarrow ? wide[1][i] : load<Rank>(expected, i);
    const Real a = Lane::value(x);
    const Real b = Lane::value(y);
    const Rank steps = std::max(Lane::rank(x), Lane::rank(y)) - std::min(Lane::rank(x), Lane::rank(y));
    const Real gap = Lane::kWhole && sizeof(Rank) == 8 ? static_cast<Real>(steps) : std::abs(a - b);
    const Word finite = mask(std::max(bits(a), bits(b)) < kInfinity);
    Word misfit = mask(x != y);
    if constexpr (Tolerant)
      misfit = (finite & mask(gap > bounds.atol + bounds.rtol * std::abs(b))) | (~finite & mask(a != b));
    const Word measured = misfit & finite;
    misfits -= misfit;
    counted -= measured;
    absolute = std::max(absolute, bits(gap) & measured);
    relative = std::max(relative, bits(gap / b) & measured & mask(bits(gap) != 0));
    ulp = std::max(ulp, steps & static_cast<Rank>(measured));
  }
  return {.misfits = static_cast<std::uint64_t>(misfits),
          .non_finite = static_cast<std::uint64_t>(misfits - counted),
          .absolute = std::bit_cast<Real>(absolute),
          .relative = std::bit_cast<Real>(relative),
          .ulp = ulp};
}

template <typename Lane, bool Tolerant>
Tally scan_fastest(const std::byte* actual, const std::byte* expected, std::size_t count, Bounds bounds) {
  return with_vectors(widest_vectors(),
                      [=] { return scan<Lane, Tolerant>(actual, expected, count, bounds); });
}

template <typename Lane>
Scanner scanner(bool tolerant) {
  if constexpr (!Lane::kWhole) {
    if (tolerant) return scan_fastest<Lane, true>;
  }
  return scan_fastest<Lane, false>;
}

}  // namespace

Scanner scanner_for(DType dtype, bool tolerant) {
  using enum DType;
  switch (part_type(dtype)) {
    case kF64:
      return scanner<Double>(tolerant);
    case kF32:
      return scanner<Single>(tolerant);
    case kBF16:
      return scanner<Brain>(tolerant);
    case kF16:
      return scanner<Half>(tolerant);
    case kF8E4M3:
      return scanner<OneByte<kF8E4M3>>(tolerant);
    case kF8E4M3Fnuz:
      return scanner<OneByte<kF8E4M3Fnuz>>(tolerant);
    case kF8E5M2:
      return scanner<OneByte<kF8E5M2>>(tolerant);
    case kF8E5M2Fnuz:
      return scanner<OneByte<kF8E5M2Fnuz>>(tolerant);
    case kF8E8M0:
      return scanner<OneByte<kF8E8M0>>(tolerant);
    case kI8:
      return scanner<Whole<std::int8_t>>(tolerant);
    case kU16:
      return scanner<Whole<std::uint16_t>>(tolerant);
    case kI16:
      return scanner<Whole<std::int16_t>>(tolerant);
    case kU32:
      return scanner<Whole<std::uint32_t>>(tolerant);
    case kI32:
      return scanner<Whole<std::int32_t>>(tolerant);
    case kU64:
      return scanner<Whole<std::uint64_t>>(tolerant);
    case kI64:
      return scanner<Whole<std::int64_t>>(tolerant);
    default:
      return scanner<Whole<std::uint8_t>>(tolerant);
  }
}

}  // namespace ckptcheck
