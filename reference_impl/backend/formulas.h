#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "reference_impl/backend/ops.h"

#ifdef __CUDACC__
#define CKPTCHECK_EVERYWHERE __host__ __device__ inline
#else
#define CKPTCHECK_EVERYWHERE inline
#endif

// What operations do to one element. Backends share these and differ in how they walk and reduce.
namespace ckptcheck::reference {

struct RandomBits {
  std::uint32_t word[4];
};

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
CKPTCHECK_EVERYWHERE RandomBits philox(std::uint64_t key, RandomBits counter) {
  auto key0 = static_cast<std::uint32_t>(key);
  auto key1 = static_cast<std::uint32_t>(key >> 32U);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter.word[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57} * counter.word[2];
    counter = {{static_cast<std::uint32_t>(b >> 32U) ^ counter.word[1] ^ key0, static_cast<std::uint32_t>(b),
                static_cast<std::uint32_t>(a >> 32U) ^ counter.word[3] ^ key1,
                static_cast<std::uint32_t>(a)}};
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return counter;
}

// Four words for one `index` of one `stream`. Dropout's streams are its sites, counted from 0.
CKPTCHECK_EVERYWHERE RandomBits random_bits(RngState state, std::uint32_t stream, std::uint64_t index) {
  return philox(state.seed, {{static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32U),
                              stream, static_cast<std::uint32_t>(state.counter)}});
}

inline constexpr std::uint32_t kShuffleStream = 0xFFFFFFFF;
inline constexpr std::uint32_t kInitStream = 0xFFFFFFFE;

// Element `index` takes word index % 4 of random_bits(state, site, index / 4).
CKPTCHECK_EVERYWHERE float drop(float value, std::uint32_t word, float probability) {
  const float uniform = static_cast<float>(word >> 8U) * 0x1p-24F;
  return uniform < probability ? 0.0F : value / (1.0F - probability);
}

CKPTCHECK_EVERYWHERE void blend_at(const Blend& op, std::int64_t i) {
  op.ema[i] += op.share * (op.value[i] - op.ema[i]);
}

CKPTCHECK_EVERYWHERE float rounded(float value, Narrow type) {
  const float size = fabsf(value);
  if (!(size <= INFINITY)) return value;  // a NaN
  if (type == Narrow::kFloat16) {
    if (size >= 65520.0F) return copysignf(INFINITY, value);
    // Its subnormal numbers are 2^-24 apart, as the floats just above 0.5 are.
    if (size < 0x1p-14F) return copysignf((size + 0.5F) - 0.5F, value);
  }
  const std::uint32_t dropped = type == Narrow::kFloat16 ? 13 : 16;
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped << dropped;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

CKPTCHECK_EVERYWHERE float gradient_weight_of(const CrossEntropy& op) {
  return op.gradient_weight != nullptr ? *op.gradient_weight : *op.weight;
}

#ifdef __CUDA_ARCH__
CKPTCHECK_EVERYWHERE float exponential(float x) { return expf(x); }
#else
// e^x within one unit in the last place. Unlike a call of expf, a loop over it can be vectorised, and it
// gives the same bits on every processor.
CKPTCHECK_EVERYWHERE float exponential(float x) {
  x = x < -104.0F ? -104.0F : x;
  x = x > 89.0F ? 89.0F : x;
  // x = n ln 2 + r. The sum rounds n to a whole number, which it leaves in its low bits.
  constexpr float kShift = 0x1.8p23F + 254;
  const float shifted = x * 1.442695F + kShift;
  const float n = shifted - kShift;
  const float r = x - n * 0x1.62Ep-1F - n * 3.1946183e-5F;  // the first product is exact
  const float series =
      r * r *
      (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040))))));
  // 2^n as two factors, since it may be subnormal or too large by itself.
  std::uint32_t exponents = 0;
  memcpy(&exponents, &shifted, sizeof exponents);
  exponents &= 0x1FFU;
  const std::uint32_t low = exponents / 2 << 23U, high = (exponents + 1) / 2 << 23U;
  float first = 0, second = 0;
  memcpy(&first, &low, sizeof first);
  memcpy(&second, &high, sizeof second);
  return (1.0F + (r + series)) * first * second;
}
#endif

CKPTCHECK_EVERYWHERE float sigmoid(float x) { return 1.0F / (1.0F + exponential(-x)); }

CKPTCHECK_EVERYWHERE void swiglu_at(const SwiGlu& op, std::int64_t i) {
  op.out[i] = op.gate[i] * sigmoid(op.gate[i]) * op.up[i];
}

CKPTCHECK_EVERYWHERE void swiglu_backward_at(const SwiGluBackward& op, std::int64_t i) {
  const float gate = op.gate[i];
  const float open = sigmoid(gate);
  op.d_gate[i] = op.d_out[i] * op.up[i] * open * (1.0F + gate * (1.0F - open));
  op.d_up[i] = op.d_out[i] * gate * open;
}

// Moves the pair (column, column + width / 2) of one head between the two layouts, turning it forwards when
// it splits and backwards when it merges. `head` counts in the order of the merged layout.
template <typename Heads>
CKPTCHECK_EVERYWHERE void move_pair(const Heads& op, std::int64_t head, int column, bool splits) {
  const HeadShape& shape = op.shape;
  const int half = shape.head_width / 2;
  const std::int64_t token = head / shape.heads;
  const std::int64_t position = token % shape.length;
  const std::int64_t matrix = token / shape.length * shape.heads + head % shape.heads;
  const std::int64_t merged = head * shape.head_width + column;
  const std::int64_t split = (matrix * shape.length + position) * shape.head_width + column;
  const float* in = op.in + (splits ? merged : split);
  float* out = op.out + (splits ? split : merged);
  if (op.rotation == nullptr) {
    out[0] = in[0];
    out[half] = in[half];
    return;
  }
  const float* angles = op.rotation + position * shape.head_width + column;
  const float sine = splits ? angles[half] : -angles[half];
  out[0] = in[0] * angles[0] - in[half] * sine;
  out[half] = in[half] * angles[0] + in[0] * sine;
}

CKPTCHECK_EVERYWHERE float clip_scale(float sum_of_squares, float limit) {
  const float scale = limit / (sqrtf(sum_of_squares) + 1e-6F);
  return scale > 1.0F ? 1.0F : scale;  // a NaN passes through, as in PyTorch
}

CKPTCHECK_EVERYWHERE void adamw_at(const AdamW& op, const AdamWScalars& scalars, float scale,
                                   std::int64_t i) {
  const float gradient = op.gradient[i] * scale;
  const float mean = op.exp_avg[i] + op.one_minus_beta1 * (gradient - op.exp_avg[i]);
  const float square = op.exp_avg_sq[i] + op.one_minus_beta2 * (gradient * gradient - op.exp_avg_sq[i]);
  op.exp_avg[i] = mean;
  op.exp_avg_sq[i] = square;
  op.weight[i] = op.weight[i] * scalars.decay_factor -
                 scalars.step_size * (mean / (sqrtf(square) / scalars.root_bias2 + op.epsilon));
}

}  // namespace ckptcheck::reference
