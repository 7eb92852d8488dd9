#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <string>

// What the parts of the emulation share. It serves one host thread.
namespace ckptcheck::emulation {

// Keeps the detail for cudaGetErrorString, and returns the error.
cudaError_t fail(cudaError_t error, std::string detail);

// Work runs only when something waits for its stream, which is as late as a device may run it.
using Work = std::function<cudaError_t()>;
cudaError_t enqueue(cudaStream_t stream, Work work);

// For calls that wait for the device. During a capture they fail, and invalidate it.
cudaError_t finish_all(const char* call);

// Whether the range lies within one live allocation.
bool is_device_memory(const void* start, std::size_t bytes);
bool is_host_address(const void* address);

// Device memory can be touched only while one of these lives; at other times the host faults on it.
struct DeviceAccess {
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

// Fails if something wrote just outside an allocation.
cudaError_t check_guards();

// Fills with signalling NaNs that differ from word to word, so that even a copy of one changes another.
void poison(void* start, std::size_t bytes);
bool is_poisoned(const void* start, std::size_t bytes);

inline constexpr std::size_t kSharedBytes = std::size_t{48} << 10U;
inline constexpr unsigned kMostThreads = 1024;

// Runs `thread` once for each thread of the grid, in another order than the launch before.
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace ckptcheck::emulation
