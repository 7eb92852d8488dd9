#include "reference_impl/backend/cuda/grid.cuh"

namespace ckptcheck::reference::cuda {
namespace {

__global__ void add(Add op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) op.out[i] = op.a[i] + op.b[i];
}

__global__ void scale(Scale op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) op.out[i] = op.in[i] * op.factor;
}

__global__ void blend(Blend op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) blend_at(op, i);
}

__global__ void round_all(Round op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) op.out[i] = rounded(op.in[i], op.type);
}

__global__ void swiglu(SwiGlu op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) swiglu_at(op, i);
}

__global__ void swiglu_backward(SwiGluBackward op) {
  for (Index i = first_element(); i < op.count; i += element_stride()) swiglu_backward_at(op, i);
}

// Four neighbours draw the same four words. Drawing them again costs less than scattered accesses would.
__global__ void dropout(Dropout op) {
  const RngState rng = *op.rng;
  for (Index i = first_element(); i < op.count; i += element_stride()) {
    op.out[i] = drop(op.in[i], random_bits(rng, op.site, i / 4).word[i % 4], op.probability);
  }
}

CKPTCHECK_EVERYWHERE Index pairs_in(const HeadShape& shape) {
  return Index{shape.batch} * shape.length * shape.heads * (shape.head_width / 2);
}

template <bool Split, typename Heads>
__global__ void move_heads(Heads op) {
  const int half = op.shape.head_width / 2;
  for (Index i = first_element(); i < pairs_in(op.shape); i += element_stride()) {
    move_pair(op, i / half, static_cast<int>(i % half), Split);
  }
}

}  // namespace

cudaError_t launch(const Add& op, const Queue& queue) {
  return launch_blocks(add, element_blocks(op.count), queue, op);
}

cudaError_t launch(const Scale& op, const Queue& queue) {
  return launch_blocks(scale, element_blocks(op.count), queue, op);
}

cudaError_t launch(const Blend& op, const Queue& queue) {
  return launch_blocks(blend, element_blocks(op.count), queue, op);
}

cudaError_t launch(const Round& op, const Queue& queue) {
  return launch_blocks(round_all, element_blocks(op.count), queue, op);
}

cudaError_t launch(const SwiGlu& op, const Queue& queue) {
  return launch_blocks(swiglu, element_blocks(op.count), queue, op);
}

cudaError_t launch(const SwiGluBackward& op, const Queue& queue) {
  return launch_blocks(swiglu_backward, element_blocks(op.count), queue, op);
}

cudaError_t launch(const Dropout& op, const Queue& queue) {
  return launch_blocks(dropout, element_blocks(op.count), queue, op);
}

cudaError_t launch(const SplitHeads& op, const Queue& queue) {
  return launch_blocks(move_heads<true, SplitHeads>, element_blocks(pairs_in(op.shape)), queue, op);
}

cudaError_t launch(const MergeHeads& op, const Queue& queue) {
  return launch_blocks(move_heads<false, MergeHeads>, element_blocks(pairs_in(op.shape)), queue, op);
}

}  // namespace ckptcheck::reference::cuda
