#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <numeric>
#include <random>
#include <vector>

#include "reference_impl/backend/emulation/device.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// What a kernel's `extern __shared__` array of this name refers to, with room for a guard behind it.
float shared_floats[ckptcheck::emulation::kSharedBytes / sizeof(float) + 64];

namespace ckptcheck::emulation {
namespace {

namespace context = boost::context;

constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = std::size_t{64} << 10U;
constexpr std::size_t kSharedGuard = 64 * sizeof(float);

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

// A fiber that runs one thread of every block in turn.
struct Thread {
  context::fiber fiber;
  State state = State::kDone;
  unsigned mask = 0;
  unsigned partner = 0;
  float offered = 0;
  float received = 0;
};

context::fiber scheduler;
const std::function<void()>* kernel = nullptr;
Thread* current = nullptr;

void yield(State state) {
  current->state = state;
  scheduler = std::move(scheduler).resume();
}

void resume(Thread& thread, unsigned index) {
  if (!thread.fiber) {
    thread.fiber = {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                    [](context::fiber&& caller) {
                      scheduler = std::move(caller);
                      while (kernel != nullptr) {
                        (*kernel)();
                        yield(State::kDone);
                      }
                      return std::move(scheduler);
                    }};
  }
  current = &thread;
  threadIdx.x = index;
  thread.fiber = std::move(thread.fiber).resume();
}

// Launches take turns to go forwards, backwards and in a shuffle.
std::vector<unsigned> order_of(unsigned count, unsigned launch) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (launch % 3 == 1) std::reverse(order.begin(), order.end());
  if (launch % 3 == 2) std::shuffle(order.begin(), order.end(), std::minstd_rand(launch));
  return order;
}

class Grid {
 public:
  Grid(std::span<Thread> threads, unsigned launch)
      : threads_(threads),
        warps_(order_of((threads.size() + kWarp - 1) / kWarp, launch)),
        lanes_(order_of(kWarp, launch)) {}

  // Each warp runs as far ahead of the others as it can, which is what exposes a missing barrier.
  cudaError_t run_block() {
    while (true) {
      for (Thread& thread : threads_) thread.state = State::kReady;
      for (const unsigned warp : warps_) {
        if (!run_warp(warp))
          return fail(cudaErrorLaunchFailure, "a shuffle was not reached by all 32 lanes, with a full mask");
      }
      const std::size_t waiting = count(threads_, State::kAtBarrier);
      if (waiting == 0) return cudaSuccess;
      if (waiting < threads_.size())
        return fail(cudaErrorLaunchFailure, "a __syncthreads was not reached by the whole block");
    }
  }

 private:
  static std::size_t count(std::span<Thread> threads, State state) {
    return std::count_if(threads.begin(), threads.end(),
                         [&](const Thread& thread) { return thread.state == state; });
  }

  bool run_warp(unsigned warp) {
    const unsigned first = warp * kWarp;
    const auto lanes = threads_.subspan(first, std::min<std::size_t>(kWarp, threads_.size() - first));
    while (true) {
      for (const unsigned lane : lanes_) {
        if (lane < lanes.size()) resume(lanes[lane], first + lane);
      }
      const std::size_t shuffling = count(lanes, State::kAtShuffle);
      if (shuffling < kWarp) return shuffling == 0;
      for (Thread& lane : lanes) {
        if (lane.mask != 0xFFFFFFFFU) return false;
        lane.received = lanes[lane.partner].offered;
      }
    }
  }

  std::span<Thread> threads_;
  std::vector<unsigned> warps_;
  std::vector<unsigned> lanes_;
};

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  static std::array<Thread, kMostThreads> pool;
  static unsigned launches = 0;
  const unsigned launch = launches++;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  kernel = &thread;
  const std::size_t shared_words = (config.dynamicSmemBytes + 3) / 4;
  Grid grid({pool.data(), blockDim.x}, launch);
  cudaError_t result = cudaSuccess;
  for (const unsigned block : order_of(gridDim.x, launch)) {
    blockIdx.x = block;
    poison(shared_floats, 4 * shared_words + kSharedGuard);
    result = grid.run_block();
    if (result == cudaSuccess && !is_poisoned(shared_floats + shared_words, kSharedGuard)) {
      result = fail(cudaErrorIllegalAddress, "a write went beyond the block's shared memory");
    }
    if (result == cudaSuccess) continue;
    for (Thread& stuck : pool) stuck = {};
    break;
  }
  kernel = nullptr;
  return result;
}

}  // namespace ckptcheck::emulation

void __syncthreads() { ckptcheck::emulation::yield(ckptcheck::emulation::State::kAtBarrier); }

float __shfl_xor_sync(unsigned mask, float value, int distance) {
  using namespace ckptcheck::emulation;
  Thread& thread = *current;
  thread.mask = mask;
  thread.partner = (threadIdx.x ^ static_cast<unsigned>(distance)) % kWarp;
  thread.offered = value;
  yield(State::kAtShuffle);
  return thread.received;
}
