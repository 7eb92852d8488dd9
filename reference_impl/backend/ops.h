#pragma once

#include <cstdint>
#include <variant>

// The operations that a training step is made of. Each is plain data, so that it can be recorded. Pointers
// are to the backend's memory, and matrices are row-major. A value that changes from step to step is behind a
// pointer too: a recording would freeze it otherwise.
namespace ckptcheck::reference {

struct RngState {
  std::uint64_t seed;
  std::uint64_t counter;  // advances once a step
};

// What one AdamW update takes from the learning rate and the update count.
struct AdamWScalars {
  float decay_factor;  // 1 - lr * weight decay
  float step_size;     // lr / (1 - beta1^t)
  float root_bias2;    // sqrt(1 - beta2^t)
};

// A target that does not count towards the loss, as in PyTorch.
inline constexpr std::int32_t kIgnoredTarget = -100;

struct Zero {
  float* out;
  std::int64_t count;
};

// out = a + b; out may be either of them.
struct Add {
  const float* a;
  const float* b;
  float* out;
  std::int64_t count;
};

// out = in * factor; out may be in. The factor is a value, so a recording freezes it.
struct Scale {
  const float* in;
  float* out;
  std::int64_t count;
  float factor;
};

// ema += share * (value - ema). The share is a value, so a recording freezes it.
struct Blend {
  float* ema;
  const float* value;
  std::int64_t count;
  float share;
};

enum class Narrow { kBFloat16, kFloat16 };

// To the nearest value of a 16-bit type, ties to even, and to infinity beyond its range. out may be in.
struct Round {
  const float* in;
  float* out;
  std::int64_t count;
  Narrow type;
};

// For each of `batch` densely packed matrices: c[m, n] = alpha * a * b + beta * c. As stored, a is [m, k] and
// b is [k, n], or the reverse where transposed. With beta 0, c is not read.
struct Gemm {
  const float* a;
  const float* b;
  float* c;
  int m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 0;
  int batch = 1;
};

// out[row] = table[tokens[row]]
struct Embed {
  const std::int32_t* tokens;
  const float* table;
  float* out;
  int rows, width;
};

// d_table[tokens[row]] += d_out[row], in the order of the rows, except for the padding token.
struct EmbedBackward {
  const std::int32_t* tokens;
  const float* d_out;
  float* d_table;
  int rows, width;
  std::int32_t padding = -1;
};

struct RmsNorm {
  const float* x;
  const float* weight;
  float* out;
  float* inverse_rms;  // [rows], kept for the backward pass
  int rows, width;
  float epsilon;
};

// Adds to d_x, which carries the residual stream's gradient, and overwrites d_weight.
struct RmsNormBackward {
  const float* x;
  const float* weight;
  const float* inverse_rms;
  const float* d_out;
  float* d_x;
  float* d_weight;
  int rows, width;
};

struct HeadShape {
  int batch, length, heads, head_width;
};

// [batch, length, heads, width] to [batch, heads, length, width], applying RoPE if there is a `rotation`:
// [length, width], with a position's cosines in the first half of its row and its sines in the second.
struct SplitHeads {
  const float* in;
  float* out;
  const float* rotation;
  HeadShape shape;
};

// The inverse of SplitHeads, which is also its backward pass.
struct MergeHeads {
  const float* in;
  float* out;
  const float* rotation;
  HeadShape shape;
};

// In place on [rows, length]. A row sees the columns up to row % length; the others become 0.
struct CausalSoftmax {
  float* scores;
  int rows, length;
};

// In place: the gradient of the probabilities becomes that of the scores.
struct CausalSoftmaxBackward {
  const float* probabilities;
  float* gradient;
  int rows, length;
};

// out = silu(gate) * up
struct SwiGlu {
  const float* gate;
  const float* up;
  float* out;
  std::int64_t count;
};

struct SwiGluBackward {
  const float* gate;
  const float* up;
  const float* d_out;
  float* d_gate;
  float* d_up;
  std::int64_t count;
};

// The mask is a function of the RNG state, the site and the index, so the same operation on a gradient is
// the backward pass. out may be in.
struct Dropout {
  const float* in;
  float* out;
  std::int64_t count;
  float probability;
  std::uint32_t site;
  const RngState* rng;
};

// loss = weight * the sum of the rows' cross-entropies, and its gradient.
struct CrossEntropy {
  const float* logits;
  const std::int32_t* targets;
  const float* weight;
  float* d_logits;
  float* row_losses;
  float* loss;
  int rows, classes;
  const float* gradient_weight = nullptr;  // takes the place of `weight` in the gradient
};

struct SumSquares {
  const float* in;
  float* out;
  std::int64_t count;
};

// scale = min(1, limit / (norm + 1e-6)), where norm is the root of the sum of `squares`.
struct ClipScale {
  const float* squares;
  float* scale;
  int count;
  float limit;
};

struct AdamW {
  float* weight;
  const float* gradient;
  float* exp_avg;
  float* exp_avg_sq;
  std::int64_t count;
  const AdamWScalars* scalars;
  const float* gradient_scale;
  // 1 - beta, rounded once from double: in float, 1 - 0.999f is wrong in its fifth digit.
  float one_minus_beta1, one_minus_beta2;
  float epsilon;
};

using Op = std::variant<Zero, Add, Scale, Blend, Round, Gemm, Embed, EmbedBackward, RmsNorm, RmsNormBackward,
                        SplitHeads, MergeHeads, CausalSoftmax, CausalSoftmaxBackward, SwiGlu, SwiGluBackward,
                        Dropout, CrossEntropy, SumSquares, ClipScale, AdamW>;

}  // namespace ckptcheck::reference
