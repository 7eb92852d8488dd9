#include "harness/tree/packed.h"

#include <array>
#include <cmath>
#include <cstdint>

#include "harness/tree/dtype.h"

// GGML dequantises in single precision, and these give the same bits.
namespace ckptcheck {
namespace {

using Block = const std::byte*;

float half(Block at) { return static_cast<float>(decode(DType::kF16, at)); }
float signed_byte(Block at) { return load<std::int8_t>(at); }
float real(int whole) { return static_cast<float>(whole); }

// GGML spreads `bits`-wide fields over a run of `run` bytes: the lowest field of each byte, then the next.
int field(Block bytes, int bits, int run, int index) {
  const int in_run = run * 8 / bits;
  const auto byte = std::to_integer<int>(bytes[index / in_run * run + index % run]);
  return byte >> (index % in_run / run * bits) & ((1 << bits) - 1);
}

template <std::size_t Count, typename Element>
void fill(double* numbers, Element element) {
  for (int i = 0; i < static_cast<int>(Count); ++i) numbers[i] = element(i);
}

float e2m1(int code) {
  constexpr std::array kMagnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  return code < 8 ? kMagnitudes.at(code) : -kMagnitudes.at(code - 8);
}

void f4(Block b, double* out) {
  fill<2>(out, [&](int i) { return e2m1(field(b, 4, 1, i)); });
}

void mxfp4(Block b, double* out) {
  const float unit = std::ldexp(1.0F, std::to_integer<int>(b[0]) - 128);
  // Adding zero makes the negative zero positive, as GGML's table has it.
  fill<32>(out, [&](int i) { return unit * (2 * e2m1(field(b + 1, 4, 16, i)) + 0.0F); });
}

void q2_0(Block b, double* out) {
  fill<64>(out, [&, d = half(b)](int i) { return d * real(field(b + 2, 2, 1, i) - 1); });
}

void q4_0(Block b, double* out) {
  fill<32>(out, [&, d = half(b)](int i) { return d * real(field(b + 2, 4, 16, i) - 8); });
}

void q4_1(Block b, double* out) {
  fill<32>(out, [&, d = half(b), m = half(b + 2)](int i) { return d * real(field(b + 4, 4, 16, i)) + m; });
}

int five_bits(Block high, int i) { return field(high + 4, 4, 16, i) + 16 * field(high, 1, 1, i); }

void q5_0(Block b, double* out) {
  fill<32>(out, [&, d = half(b)](int i) { return d * real(five_bits(b + 2, i) - 16); });
}

void q5_1(Block b, double* out) {
  fill<32>(out, [&, d = half(b), m = half(b + 2)](int i) { return d * real(five_bits(b + 4, i)) + m; });
}

void q8_0(Block b, double* out) {
  fill<32>(out, [&, d = half(b)](int i) { return d * signed_byte(b + 2 + i); });
}

void q2_k(Block b, double* out) {
  fill<256>(out, [&, d = half(b + 80), m = half(b + 82)](int i) {
    const auto scales = std::to_integer<int>(b[i / 16]);
    return d * real(scales % 16) * real(field(b + 16, 2, 32, i)) - m * real(scales / 16);
  });
}

void q3_k(Block b, double* out) {
  fill<256>(out, [&, d = half(b + 108)](int i) {
    const int scale = field(b + 96, 4, 8, i / 16) + 16 * field(b + 104, 2, 4, i / 16) - 32;
    return d * real(scale) * real(field(b + 32, 2, 32, i) + 4 * field(b, 1, 32, i) - 4);
  });
}

// Q4_K and Q5_K give each 32 elements a six-bit scale and a six-bit minimum.
template <bool FiveBits>
void q45_k(Block b, double* out) {
  const auto six_bits = [&](int group, int which) {
    const auto shared = std::to_integer<int>(b[4 + 4 * which + group % 4]);
    return group < 4 ? shared % 64 : field(b + 8 + group, 4, 1, which) + 16 * (shared / 64);
  };
  fill<256>(out, [&, d = half(b), m = half(b + 2)](int i) {
    const int q = FiveBits ? field(b + 48, 4, 32, i) + 16 * field(b + 16, 1, 32, i) : field(b + 16, 4, 32, i);
    return d * real(six_bits(i / 32, 0)) * real(q) - m * real(six_bits(i / 32, 1));
  });
}

void q6_k(Block b, double* out) {
  fill<256>(out, [&, d = half(b + 208)](int i) {
    return d * signed_byte(b + 192 + i / 16) * real(field(b, 4, 64, i) + 16 * field(b + 128, 2, 32, i) - 32);
  });
}

float non_linear(Block codes, int i) {
  constexpr std::array kLevels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return real(kLevels.at(field(codes, 4, 16, i)));
}

void iq4_nl(Block b, double* out) {
  fill<32>(out, [&, d = half(b)](int i) { return d * non_linear(b + 2, i); });
}

void iq4_xs(Block b, double* out) {
  fill<256>(out, [&, d = half(b)](int i) {
    return d * real(field(b + 4, 4, 1, i / 32) + 16 * field(b + 2, 2, 1, i / 32) - 32) * non_linear(b + 8, i);
  });
}

constexpr std::array<PackedType, 30> kTypes{{
    {"F4", 2, 1, f4},
    {"F6_E2M3", 4, 3, nullptr},
    {"F6_E3M2", 4, 3, nullptr},
    {"Q1_0", 128, 18, nullptr},
    {"Q4_0", 32, 18, q4_0},
    {"Q4_1", 32, 20, q4_1},
    {"Q5_0", 32, 22, q5_0},
    {"Q5_1", 32, 24, q5_1},
    {"Q8_0", 32, 34, q8_0},
    {"Q8_1", 32, 36, nullptr},
    {"Q2_K", 256, 84, q2_k},
    {"Q3_K", 256, 110, q3_k},
    {"Q4_K", 256, 144, q45_k<false>},
    {"Q5_K", 256, 176, q45_k<true>},
    {"Q6_K", 256, 210, q6_k},
    {"Q8_K", 256, 292, nullptr},
    {"IQ1_S", 256, 50, nullptr},
    {"IQ1_M", 256, 56, nullptr},
    {"IQ2_XXS", 256, 66, nullptr},
    {"IQ2_XS", 256, 74, nullptr},
    {"IQ2_S", 256, 82, nullptr},
    {"IQ3_XXS", 256, 98, nullptr},
    {"IQ3_S", 256, 110, nullptr},
    {"IQ4_NL", 32, 18, iq4_nl},
    {"IQ4_XS", 256, 136, iq4_xs},
    {"TQ1_0", 256, 54, nullptr},
    {"TQ2_0", 256, 66, nullptr},
    {"MXFP4", 32, 17, mxfp4},
    {"NVFP4", 64, 36, nullptr},
    {"Q2_0", 64, 18, q2_0},
}};

}  // namespace

std::span<const PackedType> packed_types() { return kTypes; }

}  // namespace ckptcheck
