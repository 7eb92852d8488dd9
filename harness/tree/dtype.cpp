#include "harness/tree/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace ckptcheck {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are used as they lie in files");

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
double native(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<double>(value);
}

// Which bit patterns a small float keeps for infinity and NaN.
enum class Specials { kIeee, kAllOnesIsNan, kMinusZeroIsNan };

template <typename Bits, int Mantissa, int Bias, Specials Kind>
double small_float(const std::byte* bytes) {
  constexpr unsigned kSign = 1U << (8 * sizeof(Bits) - 1);
  const auto bits = static_cast<unsigned>(native<Bits>(bytes));
  const unsigned magnitude = bits & (kSign - 1);
  const unsigned fraction = magnitude & ((1U << Mantissa) - 1);
  const unsigned exponent = magnitude >> Mantissa;
  const double sign = (bits & kSign) != 0 ? -1 : 1;
  if (Kind == Specials::kAllOnesIsNan && magnitude == kSign - 1) return kNan;
  if (Kind == Specials::kMinusZeroIsNan && bits == kSign) return kNan;
  if (Kind == Specials::kIeee && exponent == (kSign - 1) >> Mantissa) {
    return fraction != 0 ? kNan : sign * std::numeric_limits<double>::infinity();
  }
  if (exponent == 0) return sign * std::ldexp(fraction, 1 - Bias - Mantissa);
  return sign * std::ldexp(fraction + (1U << Mantissa), static_cast<int>(exponent) - Bias - Mantissa);
}

double power_of_two(const std::byte* bytes) {
  const int exponent = std::to_integer<int>(*bytes);
  return exponent == 255 ? kNan : std::ldexp(1.0, exponent - 127);
}

double brain_float(const std::byte* bytes) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(native<std::uint16_t>(bytes)) << 16U);
}

struct Traits {
  std::string_view name;
  std::size_t size;
  int digits;         // binary digits of precision
  int exponent_bits;  // 0 for whole numbers
  bool is_signed;
  double (*decode)(const std::byte*);
};

// In the order of the enum.
constexpr std::array<Traits, 19> kTraits{{
    {"BOOL", 1, 1, 0, false, native<std::uint8_t>},
    {"U8", 1, 8, 0, false, native<std::uint8_t>},
    {"I8", 1, 7, 0, true, native<std::int8_t>},
    {"U16", 2, 16, 0, false, native<std::uint16_t>},
    {"I16", 2, 15, 0, true, native<std::int16_t>},
    {"U32", 4, 32, 0, false, native<std::uint32_t>},
    {"I32", 4, 31, 0, true, native<std::int32_t>},
    {"U64", 8, 64, 0, false, native<std::uint64_t>},
    {"I64", 8, 63, 0, true, native<std::int64_t>},
    {"F8_E4M3", 1, 4, 4, true, small_float<std::uint8_t, 3, 7, Specials::kAllOnesIsNan>},
    {"F8_E4M3FNUZ", 1, 4, 4, true, small_float<std::uint8_t, 3, 8, Specials::kMinusZeroIsNan>},
    {"F8_E5M2", 1, 3, 5, true, small_float<std::uint8_t, 2, 15, Specials::kIeee>},
    {"F8_E5M2FNUZ", 1, 3, 5, true, small_float<std::uint8_t, 2, 16, Specials::kMinusZeroIsNan>},
    {"F8_E8M0", 1, 1, 8, false, power_of_two},
    {"F16", 2, 11, 5, true, small_float<std::uint16_t, 10, 15, Specials::kIeee>},
    {"BF16", 2, 8, 8, true, brain_float},
    {"F32", 4, 24, 8, true, native<float>},
    {"F64", 8, 53, 11, true, native<double>},
    {"C64", 8, 24, 8, true, native<float>},
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return traits(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits.at(i).name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Words dtype_names() {
  Words names;
  for (const Traits& each : kTraits) names.emplace_back(each.name);
  return names;
}

std::size_t size_of(DType dtype) { return traits(dtype).size; }
bool is_floating(DType dtype) { return traits(dtype).exponent_bits > 0; }
std::size_t parts_of(DType dtype) { return dtype == DType::kC64 ? 2 : 1; }
double decode(DType dtype, const std::byte* bytes) { return traits(dtype).decode(bytes); }

bool casts_exactly(DType from, DType to) {
  const Traits& a = traits(from);
  const Traits& b = traits(to);
  // The one-byte floats differ in their special values and their bias, so none holds another.
  if (a.size == 1 && b.size == 1 && is_floating(to))
    return from == to || (from == DType::kBool && b.is_signed);
  return b.digits >= a.digits && b.exponent_bits >= a.exponent_bits && (b.is_signed || !a.is_signed) &&
         parts_of(to) >= parts_of(from);
}

}  // namespace ckptcheck
