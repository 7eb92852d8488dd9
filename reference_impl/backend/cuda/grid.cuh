#pragma once

#include "reference_impl/backend/cuda/kernels.h"
#include "reference_impl/backend/formulas.h"

// A block's shared memory: kBlock floats.
extern __shared__ float shared_floats[];

// How kernels divide their work, and how they reduce.
namespace ckptcheck::reference::cuda {

using Index = std::int64_t;

inline constexpr int kWarp = 32;
inline constexpr int kWarps = 8;
inline constexpr int kBlock = kWarp * kWarps;

inline Index pieces(Index count, Index size) { return (count + size - 1) / size; }

// Not <<<>>>, so that a host compiler can build the same source against the emulation.
template <typename Argument>
cudaError_t launch_blocks(void (*kernel)(Argument), Index blocks, const Queue& queue,
                          const Argument& argument) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kBlock);
  config.dynamicSmemBytes = kBlock * sizeof(float);
  config.stream = queue.stream;
  return cudaLaunchKernelEx(&config, kernel, argument);
}

// For kernels that walk with first_element() and element_stride(): about four elements a thread, and
// neighbouring threads on neighbouring elements.
inline Index element_blocks(Index count, Index most = 65535) {
  const Index blocks = pieces(count, Index{4} * kBlock);
  return blocks < most ? blocks : most;
}

__device__ inline Index first_element() { return Index{blockIdx.x} * kBlock + threadIdx.x; }
__device__ inline Index element_stride() { return Index{gridDim.x} * kBlock; }

__device__ inline int thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane() { return thread() % kWarp; }
__device__ inline int warp() { return thread() / kWarp; }

// For kernels with a warp for each row. The last block may have warps beyond the last row.
__device__ inline Index warp_row() { return Index{blockIdx.x} * kWarps + warp(); }

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Every lane must call it, and every lane gets the same bits.
template <typename Combine>
__device__ float warp_reduce(float value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  return value;
}

// Every thread of the block must call it, and every thread gets the same bits.
template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
  value = warp_reduce(value, combine);
  if (lane() == 0) shared_floats[warp()] = value;
  __syncthreads();
  value = shared_floats[0];
  for (int other = 1; other < kWarps; ++other) value = combine(value, shared_floats[other]);
  __syncthreads();  // before the next reduction writes there
  return value;
}

__device__ inline float block_total(const float* values, Index count) {
  float sum = 0;
  for (Index i = thread(); i < count; i += kBlock) sum += values[i];
  return block_reduce(sum, Sum());
}

}  // namespace ckptcheck::reference::cuda
