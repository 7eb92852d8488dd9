#include "reference_impl/backend/cuda/grid.cuh"

namespace ckptcheck::reference::cuda {
namespace {

__global__ void rms_norm(RmsNorm op) {
  const Index row = warp_row();
  if (row >= op.rows) return;
  const float* x = op.x + row * op.width;
  float squares = 0;
  for (int i = lane(); i < op.width; i += kWarp) squares += x[i] * x[i];
  const float scale = 1.0F / sqrtf(warp_reduce(squares, Sum()) / static_cast<float>(op.width) + op.epsilon);
  if (lane() == 0) op.inverse_rms[row] = scale;
  for (int i = lane(); i < op.width; i += kWarp) op.out[row * op.width + i] = x[i] * scale * op.weight[i];
}

__global__ void input_gradient(RmsNormBackward op) {
  const Index row = warp_row();
  if (row >= op.rows) return;
  const float* x = op.x + row * op.width;
  const float* d_out = op.d_out + row * op.width;
  const float scale = op.inverse_rms[row];
  float along_x = 0;
  for (int i = lane(); i < op.width; i += kWarp) along_x += d_out[i] * op.weight[i] * (x[i] * scale);
  const float mean = warp_reduce(along_x, Sum()) / static_cast<float>(op.width);
  for (int i = lane(); i < op.width; i += kWarp) {
    op.d_x[row * op.width + i] += scale * (d_out[i] * op.weight[i] - x[i] * scale * mean);
  }
}

// A block for each 32 columns, whose warps share the rows among them.
__global__ void weight_gradient(RmsNormBackward op) {
  const Index column = Index{blockIdx.x} * kWarp + lane();
  float sum = 0;
  for (Index row = warp(); column < op.width && row < op.rows; row += kWarps) {
    sum += op.d_out[row * op.width + column] * (op.x[row * op.width + column] * op.inverse_rms[row]);
  }
  shared_floats[thread()] = sum;
  __syncthreads();
  if (warp() != 0 || column >= op.width) return;
  for (int other = 1; other < kWarps; ++other) sum += shared_floats[other * kWarp + lane()];
  op.d_weight[column] = sum;
}

}  // namespace

cudaError_t launch(const RmsNorm& op, const Queue& queue) {
  return launch_blocks(rms_norm, pieces(op.rows, kWarps), queue, op);
}

cudaError_t launch(const RmsNormBackward& op, const Queue& queue) {
  const cudaError_t result = launch_blocks(input_gradient, pieces(op.rows, kWarps), queue, op);
  return result != cudaSuccess ? result : launch_blocks(weight_gradient, pieces(op.width, kWarp), queue, op);
}

}  // namespace ckptcheck::reference::cuda
