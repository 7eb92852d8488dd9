#include "harness/tree/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "harness/tree/packed.h"

namespace ckptcheck {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are used as they lie in files");

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A codec has the type `Bits`, as which a number is stored, and converts in both directions.
template <typename T>
struct Native {
  using Bits = T;
  static double decode(T bits) { return static_cast<double>(bits); }
  static T encode(double number) {
    if constexpr (std::is_integral_v<T>) {
      constexpr T kLeast = std::numeric_limits<T>::min();
      constexpr T kMost = std::numeric_limits<T>::max();
      if (std::isnan(number)) return 0;
      if (number <= static_cast<double>(kLeast)) return kLeast;
      if (number >= static_cast<double>(kMost)) return kMost;
    }
    return static_cast<T>(number);
  }
};

// A NaN keeps its payload, which the processor's own conversions would change.
double nan_with(bool negative, std::uint64_t payload, unsigned width) {
  return std::bit_cast<double>((negative ? 0xFFFULL : 0x7FFULL) << 52U | payload << (52 - width));
}

unsigned payload_of(double nan, unsigned width) {
  const auto payload = static_cast<unsigned>(std::bit_cast<std::uint64_t>(nan) << 12U >> (64 - width));
  return payload != 0 ? payload : 1U << (width - 1);
}

struct Single {
  using Bits = std::uint32_t;
  static double decode(Bits bits) {
    const auto number = std::bit_cast<float>(bits);
    return std::isnan(number) ? nan_with(std::signbit(number), bits & 0x7FFFFFU, 23) : number;
  }
  static Bits encode(double number) {
    if (std::isnan(number)) return (std::signbit(number) ? 0xFF800000 : 0x7F800000) | payload_of(number, 23);
    return std::bit_cast<Bits>(static_cast<float>(number));
  }
};

struct Flag : Native<std::uint8_t> {
  static Bits encode(double number) { return number != 0 ? 1 : 0; }
};

struct PowerOfTwo {
  using Bits = std::uint8_t;
  static double decode(Bits bits) { return bits == 255 ? kNan : std::ldexp(1.0, bits - 127); }
  static Bits encode(double number) {
    if (!std::isfinite(number)) return 255;
    const double exponent = std::floor(std::log2(std::abs(number) / 0.75));
    return static_cast<Bits>(std::clamp(exponent + 127, 0.0, 255.0));
  }
};

// Which bit patterns a small float keeps for infinity and NaN.
enum class Specials { kIeee, kAllOnesIsNan, kMinusZeroIsNan };

template <typename T, unsigned Mantissa, int Bias, Specials Kind>
struct SmallFloat {
  using Bits = T;
  static constexpr unsigned kSign = 1U << (8 * sizeof(T) - 1);
  static constexpr unsigned kOne = 1U << Mantissa;
  static constexpr unsigned kInfinity = kSign - kOne;
  static constexpr unsigned kDoubleMantissa = 52;
  static constexpr int kDoubleBias = 1023;

  static double decode(T bits) {
    const unsigned magnitude = bits & (kSign - 1);
    const unsigned fraction = magnitude & (kOne - 1);
    const auto exponent = static_cast<int>(magnitude >> Mantissa);
    const double sign = (bits & kSign) != 0 ? -1 : 1;
    if (Kind == Specials::kAllOnesIsNan && magnitude == kSign - 1) return std::copysign(kNan, sign);
    if (Kind == Specials::kMinusZeroIsNan && bits == kSign) return kNan;
    if (Kind == Specials::kIeee && magnitude >= kInfinity) {
      return fraction != 0 ? nan_with(sign < 0, fraction, Mantissa)
                           : sign * std::numeric_limits<double>::infinity();
    }
    const int power = std::max(exponent, 1) - Bias - static_cast<int>(Mantissa) + kDoubleBias;
    const auto unit = std::bit_cast<double>(static_cast<std::uint64_t>(power) << kDoubleMantissa);
    return sign * unit * (exponent == 0 ? fraction : fraction + kOne);
  }

  static T encode(double number) {
    const unsigned sign = std::signbit(number) ? kSign : 0;
    const auto bits = std::bit_cast<std::uint64_t>(std::abs(number));
    const int exponent = static_cast<int>(bits >> kDoubleMantissa) - kDoubleBias + Bias;
    constexpr std::uint64_t kLeading = std::uint64_t{1} << kDoubleMantissa;
    const std::uint64_t digits = (bits & (kLeading - 1)) | kLeading;
    const unsigned shift = std::min(63U, kDoubleMantissa - Mantissa + std::max(0, 1 - exponent));
    const std::uint64_t below_half = (std::uint64_t{1} << (shift - 1)) - 1;
    const std::uint64_t rounded = (digits + below_half + (digits >> shift & 1U)) >> shift;
    // A mantissa that rounds up to the next power of two carries into the exponent by itself.
    const auto magnitude = (static_cast<std::uint64_t>(std::max(0, exponent - 1)) << Mantissa) + rounded;
    if (Kind == Specials::kMinusZeroIsNan) {
      return magnitude >= kSign ? kSign : magnitude == 0 ? 0 : sign | magnitude;
    }
    // This type has no infinity, and saturates.
    if (Kind == Specials::kAllOnesIsNan)
      return sign | std::min<std::uint64_t>(magnitude, std::isnan(number) ? kSign - 1 : kSign - 2);
    return sign | (std::isnan(number) ? kInfinity | payload_of(number, Mantissa)
                                      : std::min<std::uint64_t>(magnitude, kInfinity));
  }
};

struct Traits {
  std::string_view name;
  std::size_t size;
  int digits;         // binary digits of precision
  int exponent_bits;  // 0 for whole numbers
  bool is_signed;
  std::size_t parts;
  void (*decode)(const std::byte*, std::size_t, double*);
  void (*encode)(const double*, std::size_t, std::byte*);
};

template <typename Codec>
constexpr Traits row(std::string_view name, int digits, int exponent_bits, bool sign, std::size_t parts = 1) {
  using Bits = typename Codec::Bits;
  return {name,
          parts * sizeof(Bits),
          digits,
          exponent_bits,
          sign,
          parts,
          [](const std::byte* bytes, std::size_t count, double* numbers) {
            for (std::size_t i = 0; i < count; ++i) numbers[i] = Codec::decode(load<Bits>(bytes, i));
          },
          [](const double* numbers, std::size_t count, std::byte* bytes) {
            for (std::size_t i = 0; i < count; ++i) {
              const Bits bits = Codec::encode(numbers[i]);
              std::memcpy(bytes + i * sizeof bits, &bits, sizeof bits);
            }
          }};
}

using Half = SmallFloat<std::uint16_t, 10, 15, Specials::kIeee>;

// In the order of the enum.
constexpr std::array<Traits, 21> kTraits{{
    row<Flag>("BOOL", 1, 0, false),
    row<Native<std::uint8_t>>("U8", 8, 0, false),
    row<Native<std::int8_t>>("I8", 7, 0, true),
    row<Native<std::uint16_t>>("U16", 16, 0, false),
    row<Native<std::int16_t>>("I16", 15, 0, true),
    row<Native<std::uint32_t>>("U32", 32, 0, false),
    row<Native<std::int32_t>>("I32", 31, 0, true),
    row<Native<std::uint64_t>>("U64", 64, 0, false),
    row<Native<std::int64_t>>("I64", 63, 0, true),
    row<SmallFloat<std::uint8_t, 3, 7, Specials::kAllOnesIsNan>>("F8_E4M3", 4, 4, true),
    row<SmallFloat<std::uint8_t, 3, 8, Specials::kMinusZeroIsNan>>("F8_E4M3FNUZ", 4, 4, true),
    row<SmallFloat<std::uint8_t, 2, 15, Specials::kIeee>>("F8_E5M2", 3, 5, true),
    row<SmallFloat<std::uint8_t, 2, 16, Specials::kMinusZeroIsNan>>("F8_E5M2FNUZ", 3, 5, true),
    row<PowerOfTwo>("F8_E8M0", 1, 8, false),
    row<Half>("F16", 11, 5, true),
    row<SmallFloat<std::uint16_t, 7, 127, Specials::kIeee>>("BF16", 8, 8, true),
    row<Single>("F32", 24, 8, true),
    row<Native<double>>("F64", 53, 11, true),
    row<Half>("C32", 11, 5, true, 2),
    row<Single>("C64", 24, 8, true, 2),
    row<Native<double>>("C128", 53, 11, true, 2),
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)); }

const PackedType* packed(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return index < kTraits.size() ? nullptr : &packed_types()[index - kTraits.size()];
}

std::size_t type_count() { return kTraits.size() + packed_types().size(); }

}  // namespace

std::string_view name_of(DType dtype) {
  const PackedType* type = packed(dtype);
  return type != nullptr ? type->name : traits(dtype).name;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < type_count(); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Words dtype_names() {
  Words names;
  for (std::size_t i = 0; i < type_count(); ++i) names.emplace_back(name_of(static_cast<DType>(i)));
  return names;
}

std::size_t block_of(DType dtype) {
  const PackedType* type = packed(dtype);
  return type != nullptr ? type->elements : 1;
}

std::size_t size_of(DType dtype) {
  const PackedType* type = packed(dtype);
  return type != nullptr ? type->bytes : traits(dtype).size;
}

bool is_floating(DType dtype) { return packed(dtype) || traits(dtype).exponent_bits > 0; }
bool is_signed(DType dtype) { return packed(dtype) || traits(dtype).is_signed; }
std::size_t parts_of(DType dtype) { return packed(dtype) ? 1 : traits(dtype).parts; }

bool is_decodable(DType dtype) {
  const PackedType* type = packed(dtype);
  return type == nullptr || type->decode != nullptr;
}

DType part_type(DType dtype) {
  using enum DType;
  return dtype == kC32 ? kF16 : dtype == kC64 ? kF32 : dtype == kC128 ? kF64 : dtype;
}

double decode(DType dtype, const std::byte* bytes) {
  double number = 0;
  traits(dtype).decode(bytes, 1, &number);
  return number;
}

void decode_all(DType dtype, std::span<const std::byte> bytes, double* numbers) {
  const PackedType* type = packed(dtype);
  if (type == nullptr)
    return traits(dtype).decode(bytes.data(), bytes.size() / size_of(part_type(dtype)), numbers);
  for (std::size_t at = 0; at < bytes.size(); at += type->bytes, numbers += type->elements) {
    type->decode(&bytes[at], numbers);
  }
}

void encode_all(DType dtype, std::span<const double> numbers, std::byte* bytes) {
  traits(dtype).encode(numbers.data(), numbers.size(), bytes);
}

bool casts_exactly(DType from, DType to) {
  if (is_packed(from) || is_packed(to)) return from == to;
  const Traits& a = traits(from);
  const Traits& b = traits(to);
  // The one-byte floats differ in their special values and their bias, so none holds another.
  if (a.size == 1 && b.size == 1 && is_floating(to))
    return from == to || (from == DType::kBool && b.is_signed);
  return b.digits >= a.digits && b.exponent_bits >= a.exponent_bits && (b.is_signed || !a.is_signed) &&
         b.parts >= a.parts;
}

}  // namespace ckptcheck
