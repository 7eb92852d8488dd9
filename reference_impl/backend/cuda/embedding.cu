#include "reference_impl/backend/cuda/grid.cuh"

namespace ckptcheck::reference::cuda {
namespace {

__global__ void embed(Embed op) {
  for (Index i = first_element(); i < Index{op.rows} * op.width; i += element_stride()) {
    op.out[i] = op.table[Index{op.tokens[i / op.width]} * op.width + i % op.width];
  }
}

// A warp for each row. The first row that has a token adds up all that have it, in order, so no atomic is
// needed.
__global__ void embed_backward(EmbedBackward op) {
  const Index row = warp_row();
  if (row >= op.rows || op.tokens[row] == op.padding) return;
  const std::int32_t token = op.tokens[row];
  float seen_before = 0;
  for (Index other = lane(); other < row; other += kWarp) {
    if (op.tokens[other] == token) seen_before = 1;
  }
  if (warp_reduce(seen_before, Max()) > 0) return;
  float* sum = op.d_table + Index{token} * op.width;
  for (Index other = row; other < op.rows; ++other) {
    if (op.tokens[other] != token) continue;
    for (int i = lane(); i < op.width; i += kWarp) sum[i] += op.d_out[other * op.width + i];
  }
}

}  // namespace

cudaError_t launch(const Embed& op, const Queue& queue) {
  return launch_blocks(embed, element_blocks(Index{op.rows} * op.width), queue, op);
}

cudaError_t launch(const EmbedBackward& op, const Queue& queue) {
  return launch_blocks(embed_backward, pieces(op.rows, kWarps), queue, op);
}

}  // namespace ckptcheck::reference::cuda
