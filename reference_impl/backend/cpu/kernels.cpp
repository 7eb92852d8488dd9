#include "reference_impl/backend/cpu/kernels.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference::cpu {
namespace {

using Index = std::int64_t;

double dot(const float* a, const float* b, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

// Returns the logarithm of the sum of the exponentials. out may be in.
double softmax(const float* in, float* out, Index count) {
  const float largest = *std::max_element(in, in + count);
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += out[i] = std::exp(in[i] - largest);
  const auto scale = static_cast<float>(1 / sum);
  for (Index i = 0; i < count; ++i) out[i] *= scale;
  return largest + std::log(sum);
}

void run(const Zero& op) { std::fill_n(op.out, op.count, 0.0F); }

void run(const Add& op) {
  for (Index i = 0; i < op.count; ++i) op.out[i] = op.a[i] + op.b[i];
}

void run(const Scale& op) {
  for (Index i = 0; i < op.count; ++i) op.out[i] = op.in[i] * op.factor;
}

void run(const Blend& op) {
  for (Index i = 0; i < op.count; ++i) blend_at(op, i);
}

void run(const Round& op) {
  for (Index i = 0; i < op.count; ++i) op.out[i] = rounded(op.in[i], op.type);
}

void run(const Gemm& op) {
  for (Index i = 0; i < op.batch; ++i) {
    cblas_sgemm(CblasRowMajor, op.transpose_a ? CblasTrans : CblasNoTrans,
                op.transpose_b ? CblasTrans : CblasNoTrans, op.m, op.n, op.k, op.alpha,
                op.a + i * op.m * op.k, op.transpose_a ? op.m : op.k, op.b + i * op.k * op.n,
                op.transpose_b ? op.k : op.n, op.beta, op.c + i * op.m * op.n, op.n);
  }
}

void run(const Embed& op) {
  for (Index row = 0; row < op.rows; ++row) {
    std::copy_n(op.table + Index{op.tokens[row]} * op.width, op.width, op.out + row * op.width);
  }
}

void run(const EmbedBackward& op) {
  for (Index row = 0; row < op.rows; ++row) {
    if (op.tokens[row] == op.padding) continue;
    float* sum = op.d_table + Index{op.tokens[row]} * op.width;
    run(Add{sum, op.d_out + row * op.width, sum, op.width});
  }
}

void run(const RmsNorm& op) {
  for (Index row = 0; row < op.rows; ++row) {
    const float* x = op.x + row * op.width;
    const auto scale = static_cast<float>(1 / std::sqrt(dot(x, x, op.width) / op.width + op.epsilon));
    op.inverse_rms[row] = scale;
    for (Index i = 0; i < op.width; ++i) op.out[row * op.width + i] = x[i] * scale * op.weight[i];
  }
}

void run(const RmsNormBackward& op) {
  std::vector<double> d_weight(op.width);
  for (Index row = 0; row < op.rows; ++row) {
    const float* x = op.x + row * op.width;
    const float* d_out = op.d_out + row * op.width;
    const float scale = op.inverse_rms[row];
    double along_x = 0;
    for (Index i = 0; i < op.width; ++i) {
      const double term = static_cast<double>(d_out[i]) * (x[i] * scale);
      d_weight[i] += term;
      along_x += term * op.weight[i];
    }
    const auto mean = static_cast<float>(along_x / op.width);
    for (Index i = 0; i < op.width; ++i) {
      op.d_x[row * op.width + i] += scale * (d_out[i] * op.weight[i] - x[i] * scale * mean);
    }
  }
  for (Index i = 0; i < op.width; ++i) op.d_weight[i] = static_cast<float>(d_weight[i]);
}

template <typename Heads>
void move_heads(const Heads& op, bool splits) {
  for (Index head = 0; head < Index{op.shape.batch} * op.shape.length * op.shape.heads; ++head) {
    for (int column = 0; column < op.shape.head_width / 2; ++column) move_pair(op, head, column, splits);
  }
}

void run(const SplitHeads& op) { move_heads(op, true); }
void run(const MergeHeads& op) { move_heads(op, false); }

void run(const CausalSoftmax& op) {
  for (Index row = 0; row < op.rows; ++row) {
    float* scores = op.scores + row * op.length;
    const Index seen = row % op.length + 1;
    softmax(scores, scores, seen);
    std::fill(scores + seen, scores + op.length, 0.0F);
  }
}

void run(const CausalSoftmaxBackward& op) {
  for (Index row = 0; row < op.rows; ++row) {
    const float* probabilities = op.probabilities + row * op.length;
    float* gradient = op.gradient + row * op.length;
    const Index seen = row % op.length + 1;
    const auto expected = static_cast<float>(dot(probabilities, gradient, seen));
    for (Index i = 0; i < seen; ++i) gradient[i] = probabilities[i] * (gradient[i] - expected);
    std::fill(gradient + seen, gradient + op.length, 0.0F);
  }
}

void run(const SwiGlu& op) {
  for (Index i = 0; i < op.count; ++i) swiglu_at(op, i);
}

void run(const SwiGluBackward& op) {
  for (Index i = 0; i < op.count; ++i) swiglu_backward_at(op, i);
}

void run(const Dropout& op) {
  RandomBits bits{};
  for (Index i = 0; i < op.count; ++i) {
    if (i % 4 == 0) bits = random_bits(*op.random, op.site, i / 4);
    op.out[i] = drop(op.in[i], bits.word[i % 4], op.probability);
  }
}

void run(const CrossEntropy& op) {
  const float weight = gradient_weight_of(op);
  double total = 0;
  for (Index row = 0; row < op.rows; ++row) {
    const float* logits = op.logits + row * op.classes;
    float* d_logits = op.d_logits + row * op.classes;
    const std::int32_t target = op.targets[row];
    if (target == kIgnoredTarget) {
      std::fill_n(d_logits, op.classes, 0.0F);
      op.row_losses[row] = 0;
      continue;
    }
    total += op.row_losses[row] = static_cast<float>(softmax(logits, d_logits, op.classes) - logits[target]);
    d_logits[target] -= 1;
    for (Index i = 0; i < op.classes; ++i) d_logits[i] *= weight;
  }
  *op.loss = static_cast<float>(total * *op.weight);
}

void run(const SumSquares& op) { *op.out = static_cast<float>(dot(op.in, op.in, op.count)); }

void run(const ClipScale& op) {
  double sum = 0;
  for (Index i = 0; i < op.count; ++i) sum += op.squares[i];
  *op.scale = clip_scale(static_cast<float>(sum), op.limit);
}

void run(const AdamW& op) {
  const AdamWScalars scalars = *op.scalars;
  const float scale = *op.gradient_scale;
  for (Index i = 0; i < op.count; ++i) adamw_at(op, scalars, scale, i);
}

}  // namespace

void use_one_thread() { openblas_set_num_threads(1); }

void execute(const Op& op) {
  std::visit([](const auto& each) { run(each); }, op);
}

}  // namespace ckptcheck::reference::cpu
