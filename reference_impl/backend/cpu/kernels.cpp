#include "reference_impl/backend/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "reference_impl/backend/cpu/gemm.h"
#include "reference_impl/backend/cpu/loops.h"
#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference::cpu {
namespace {

double dot(const float* a, const float* b, Index count) {
  return sum(count, [=](Index i) { return static_cast<double>(a[i]) * b[i]; });
}

struct Normaliser {
  float largest;
  double total;  // of the exponentials, with the largest taken from each exponent
};

// out may be in.
Normaliser softmax(const float* in, float* out, Index count) {
  const float largest = reduce(
      count, -INFINITY, [=](Index i) { return in[i]; }, [](float a, float b) { return b > a ? b : a; });
  each(count, [=](Index i) { out[i] = exponential(in[i] - largest); });
  const double total = sum(count, [=](Index i) { return out[i]; });
  const auto scale = static_cast<float>(1 / total);
  each(count, [=](Index i) { out[i] *= scale; });
  return {largest, total};
}

void run(const Zero& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { op.out[i] = 0; });
}

void run(const Add& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { op.out[i] = op.a[i] + op.b[i]; });
}

void run(const Scale& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { op.out[i] = op.in[i] * op.factor; });
}

void run(const Blend& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { blend_at(op, i); });
}

void run(const Round& op, Loops loops) {
  if (op.type == Narrow::kBFloat16) {
    loops.elements(op.count, [op](Index i) { op.out[i] = rounded(op.in[i], Narrow::kBFloat16); });
  } else {
    loops.elements(op.count, [op](Index i) { op.out[i] = rounded(op.in[i], Narrow::kFloat16); });
  }
}

void run(const Gemm& op, Loops loops) { gemm(op, loops.pool); }

void run(const Embed& op, Loops loops) {
  loops.rows(op.rows, op.width, [op](Index row) {
    std::copy_n(op.table + Index{op.tokens[row]} * op.width, op.width, op.out + row * op.width);
  });
}

void run(const EmbedBackward& op, Loops loops) {
  for (Index row = 0; row < op.rows; ++row) {
    if (op.tokens[row] == op.padding) continue;
    float* total = op.d_table + Index{op.tokens[row]} * op.width;
    run(Add{total, op.d_out + row * op.width, total, op.width}, loops);
  }
}

void run(const RmsNorm& op, Loops loops) {
  loops.rows(op.rows, op.width, [op](Index row) {
    const float* x = op.x + row * op.width;
    const auto scale = static_cast<float>(1 / std::sqrt(dot(x, x, op.width) / op.width + op.epsilon));
    op.inverse_rms[row] = scale;
    each(op.width, [&](Index i) { op.out[row * op.width + i] = x[i] * scale * op.weight[i]; });
  });
}

void run(const RmsNormBackward& op, Loops loops) {
  // Each block of rows has its own sums for d_weight.
  constexpr Index kBlock = 64;
  std::vector<double> sums((op.rows / kBlock + 1) * op.width);
  loops.blocks(
      Index{op.rows} * op.width, kBlock * op.width, [op, sums = sums.data()](Index first, Index count) {
        double* d_weight = sums + first / kBlock;
        for (Index start = first; start < first + count; start += op.width) {
          const float* x = op.x + start;
          const float* d_out = op.d_out + start;
          const float scale = op.inverse_rms[start / op.width];
          const auto term = [=](Index i) { return static_cast<double>(d_out[i]) * (x[i] * scale); };
          const auto mean =
              static_cast<float>(sum(op.width, [&](Index i) { return term(i) * op.weight[i]; }) / op.width);
          each(op.width, [&](Index i) {
            d_weight[i] += term(i);
            op.d_x[start + i] += scale * (d_out[i] * op.weight[i] - x[i] * scale * mean);
          });
        }
      });
  for (Index start = op.width; start < std::ssize(sums); start += op.width)
    each(op.width, [&](Index i) { sums[i] += sums[start + i]; });
  for (Index i = 0; i < op.width; ++i) op.d_weight[i] = static_cast<float>(sums[i]);
}

template <bool Splits, typename Heads>
void move_heads(const Heads& op, Loops loops) {
  const HeadShape& shape = op.shape;
  loops.rows(Index{shape.batch} * shape.length * shape.heads, shape.head_width, [op](Index head) {
    each(op.shape.head_width / 2,
         [&](Index column) { move_pair(op, head, static_cast<int>(column), Splits); });
  });
}

void run(const SplitHeads& op, Loops loops) { move_heads<true>(op, loops); }
void run(const MergeHeads& op, Loops loops) { move_heads<false>(op, loops); }

void run(const CausalSoftmax& op, Loops loops) {
  loops.rows(op.rows, op.length, [op](Index row) {
    float* scores = op.scores + row * op.length;
    const Index seen = row % op.length + 1;
    softmax(scores, scores, seen);
    std::fill(scores + seen, scores + op.length, 0.0F);
  });
}

void run(const CausalSoftmaxBackward& op, Loops loops) {
  loops.rows(op.rows, op.length, [op](Index row) {
    const float* probabilities = op.probabilities + row * op.length;
    float* gradient = op.gradient + row * op.length;
    const Index seen = row % op.length + 1;
    const auto expected = static_cast<float>(dot(probabilities, gradient, seen));
    each(seen, [=](Index i) { gradient[i] = probabilities[i] * (gradient[i] - expected); });
    std::fill(gradient + seen, gradient + op.length, 0.0F);
  });
}

void run(const SwiGlu& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { swiglu_at(op, i); });
}

void run(const SwiGluBackward& op, Loops loops) {
  loops.elements(op.count, [op](Index i) { swiglu_backward_at(op, i); });
}

void run(const Dropout& op, Loops loops) {
  constexpr Index kBlock = 256;
  loops.blocks(op.count, kBlock, [op, rng = *op.rng](Index first, Index count) {
    std::array<std::uint32_t, kBlock> words;
    for (Index group = 0; group < (count + 3) / 4; ++group) {
      const RandomBits bits = random_bits(rng, op.site, first / 4 + group);
      for (int i = 0; i < 4; ++i) words[4 * group + i] = bits.word[i];
    }
    each(count, [&](Index i) { op.out[first + i] = drop(op.in[first + i], words[i], op.probability); });
  });
}

void run(const CrossEntropy& op, Loops loops) {
  loops.rows(op.rows, op.classes, [op, weight = gradient_weight_of(op)](Index row) {
    const float* logits = op.logits + row * op.classes;
    float* d_logits = op.d_logits + row * op.classes;
    const std::int32_t target = op.targets[row];
    if (target == kIgnoredTarget) {
      std::fill_n(d_logits, op.classes, 0.0F);
      op.row_losses[row] = 0;
      return;
    }
    const auto [largest, total] = softmax(logits, d_logits, op.classes);
    op.row_losses[row] = static_cast<float>(largest + std::log(total) - logits[target]);
    d_logits[target] -= 1;
    each(op.classes, [=](Index i) { d_logits[i] *= weight; });
  });
  *op.loss = static_cast<float>(std::accumulate(op.row_losses, op.row_losses + op.rows, 0.0) * *op.weight);
}

void run(const SumSquares& op, Loops loops) {
  constexpr Index kBlock = Loops::kGrain;
  std::vector<double> sums(op.count / kBlock + 1);
  loops.blocks(op.count, kBlock, [&](Index first, Index count) {
    sums[first / kBlock] = dot(op.in + first, op.in + first, count);
  });
  *op.out = static_cast<float>(std::accumulate(sums.begin(), sums.end(), 0.0));
}

void run(const ClipScale& op, Loops /*loops*/) {
  *op.scale =
      clip_scale(static_cast<float>(std::accumulate(op.squares, op.squares + op.count, 0.0)), op.limit);
}

void run(const AdamW& op, Loops loops) {
  loops.elements(op.count, [op, scalars = *op.scalars, scale = *op.gradient_scale](Index i) {
    adamw_at(op, scalars, scale, i);
  });
}

}  // namespace

void execute(const Op& op, ThreadPool& pool, Vectors vectors) {
  std::visit([&](const auto& chosen) { run(chosen, {pool, vectors}); }, op);
}

}  // namespace ckptcheck::reference::cpu
