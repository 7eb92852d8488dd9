#include "reference_impl/backend/cuda/grid.cuh"

namespace ckptcheck::reference::cuda {
namespace {

__global__ void causal_softmax(CausalSoftmax op) {
  const Index row = warp_row();
  if (row >= op.rows) return;
  float* scores = op.scores + row * op.length;
  const Index seen = row % op.length + 1;
  float largest = -INFINITY;
  for (int i = lane(); i < seen; i += kWarp) largest = fmaxf(largest, scores[i]);
  largest = warp_reduce(largest, Max());
  float sum = 0;
  for (int i = lane(); i < seen; i += kWarp) sum += scores[i] = expf(scores[i] - largest);
  const float scale = 1.0F / warp_reduce(sum, Sum());
  for (int i = lane(); i < op.length; i += kWarp) scores[i] = i < seen ? scores[i] * scale : 0.0F;
}

__global__ void causal_softmax_backward(CausalSoftmaxBackward op) {
  const Index row = warp_row();
  if (row >= op.rows) return;
  const float* probabilities = op.probabilities + row * op.length;
  float* gradient = op.gradient + row * op.length;
  const Index seen = row % op.length + 1;
  float expected = 0;
  for (int i = lane(); i < seen; i += kWarp) expected += probabilities[i] * gradient[i];
  expected = warp_reduce(expected, Sum());
  for (int i = lane(); i < op.length; i += kWarp)
    gradient[i] = i < seen ? probabilities[i] * (gradient[i] - expected) : 0.0F;
}

// A block for each row, since a vocabulary is long.
__global__ void cross_entropy(CrossEntropy op) {
  const Index row = blockIdx.x;
  const float* logits = op.logits + row * op.classes;
  float* d_logits = op.d_logits + row * op.classes;
  const std::int32_t target = op.targets[row];
  if (target == kIgnoredTarget) {
    for (int i = thread(); i < op.classes; i += kBlock) d_logits[i] = 0;
    if (thread() == 0) op.row_losses[row] = 0;
    return;
  }
  float largest = -INFINITY;
  for (int i = thread(); i < op.classes; i += kBlock) largest = fmaxf(largest, logits[i]);
  largest = block_reduce(largest, Max());
  float sum = 0;
  for (int i = thread(); i < op.classes; i += kBlock) sum += expf(logits[i] - largest);
  sum = block_reduce(sum, Sum());
  if (thread() == 0) op.row_losses[row] = logf(sum) - (logits[target] - largest);
  const float weight = gradient_weight_of(op);
  for (int i = thread(); i < op.classes; i += kBlock) {
    d_logits[i] = (expf(logits[i] - largest) / sum - (i == target ? 1.0F : 0.0F)) * weight;
  }
}

__global__ void mean_loss(CrossEntropy op) {
  const float total = block_total(op.row_losses, op.rows);
  if (thread() == 0) *op.loss = total * *op.weight;
}

}  // namespace

cudaError_t launch(const CausalSoftmax& op, const Queue& queue) {
  return launch_blocks(causal_softmax, pieces(op.rows, kWarps), queue, op);
}

cudaError_t launch(const CausalSoftmaxBackward& op, const Queue& queue) {
  return launch_blocks(causal_softmax_backward, pieces(op.rows, kWarps), queue, op);
}

cudaError_t launch(const CrossEntropy& op, const Queue& queue) {
  const cudaError_t result = launch_blocks(cross_entropy, op.rows, queue, op);
  return result != cudaSuccess ? result : launch_blocks(mean_loss, 1, queue, op);
}

}  // namespace ckptcheck::reference::cuda
