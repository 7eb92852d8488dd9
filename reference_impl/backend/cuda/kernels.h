#pragma once

#include <cuda_runtime.h>

#include "reference_impl/backend/ops.h"

// Each function queues the kernels of one operation. None uses an atomic, and the order of every sum depends
// on the shapes alone, so the same inputs give the same bits.
namespace ckptcheck::reference::cuda {

inline constexpr int kMostPartials = 1024;

struct Queue {
  cudaStream_t stream;
  float* partials;  // scratch for kMostPartials sums
};

cudaError_t launch(const Add& op, const Queue& queue);
cudaError_t launch(const Scale& op, const Queue& queue);
cudaError_t launch(const Blend& op, const Queue& queue);
cudaError_t launch(const Round& op, const Queue& queue);
cudaError_t launch(const SwiGlu& op, const Queue& queue);
cudaError_t launch(const SwiGluBackward& op, const Queue& queue);
cudaError_t launch(const Dropout& op, const Queue& queue);
cudaError_t launch(const SplitHeads& op, const Queue& queue);
cudaError_t launch(const MergeHeads& op, const Queue& queue);

cudaError_t launch(const Embed& op, const Queue& queue);
cudaError_t launch(const EmbedBackward& op, const Queue& queue);

cudaError_t launch(const RmsNorm& op, const Queue& queue);
cudaError_t launch(const RmsNormBackward& op, const Queue& queue);

cudaError_t launch(const CausalSoftmax& op, const Queue& queue);
cudaError_t launch(const CausalSoftmaxBackward& op, const Queue& queue);
cudaError_t launch(const CrossEntropy& op, const Queue& queue);

cudaError_t launch(const SumSquares& op, const Queue& queue);
cudaError_t launch(const ClipScale& op, const Queue& queue);
cudaError_t launch(const AdamW& op, const Queue& queue);

}  // namespace ckptcheck::reference::cuda
