#include "reference_impl/backend/cuda/grid.cuh"

namespace ckptcheck::reference::cuda {
namespace {

// Each block writes its own share of the sum to out[block].
__global__ void partial_squares(SumSquares op) {
  float sum = 0;
  for (Index i = first_element(); i < op.count; i += element_stride()) sum += op.in[i] * op.in[i];
  sum = block_reduce(sum, Sum());
  if (thread() == 0) op.out[blockIdx.x] = sum;
}

__global__ void add_partials(SumSquares op) {
  const float total = block_total(op.in, op.count);
  if (thread() == 0) *op.out = total;
}

__global__ void find_clip_scale(ClipScale op) {
  const float total = block_total(op.squares, op.count);
  if (thread() == 0) *op.scale = clip_scale(total, op.limit);
}

// Clipping, both moments, the decay and the update in one pass over the memory.
__global__ void adamw(AdamW op) {
  const AdamWScalars scalars = *op.scalars;
  const float scale = *op.gradient_scale;
  for (Index i = first_element(); i < op.count; i += element_stride()) adamw_at(op, scalars, scale, i);
}

}  // namespace

cudaError_t launch(const SumSquares& op, const Queue& queue) {
  const Index blocks = element_blocks(op.count, kMostPartials);
  if (blocks == 1) return launch_blocks(partial_squares, 1, queue, op);
  const cudaError_t result =
      launch_blocks(partial_squares, blocks, queue, SumSquares{op.in, queue.partials, op.count});
  return result != cudaSuccess
             ? result
             : launch_blocks(add_partials, 1, queue, SumSquares{queue.partials, op.out, blocks});
}

cudaError_t launch(const ClipScale& op, const Queue& queue) {
  return launch_blocks(find_clip_scale, 1, queue, op);
}

cudaError_t launch(const AdamW& op, const Queue& queue) {
  return launch_blocks(adamw, element_blocks(op.count), queue, op);
}

}  // namespace ckptcheck::reference::cuda
