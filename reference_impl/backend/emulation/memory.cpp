#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <map>

#include "reference_impl/backend/emulation/device.h"

namespace ckptcheck::emulation {
namespace {

constexpr std::size_t kCapacity = std::size_t{8} << 30U;
constexpr std::size_t kGuard = 256;  // also cudaMalloc's alignment

using Allocations = std::map<const std::byte*, std::size_t>;

// One arena, so that one call locks the host out of all of it. Addresses are reused only when all are free.
struct Memory {
  std::byte* arena = static_cast<std::byte*>(
      mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = 0;
  Allocations device;
  Allocations pinned;
};

Memory& memory() {
  static Memory instance;
  return instance;
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

bool holds(const Allocations& allocations, const void* start, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  auto at = allocations.upper_bound(first);
  if (at == allocations.begin()) return false;
  --at;
  return static_cast<std::size_t>(first - at->first) + bytes <= at->second;
}

std::uint32_t poison_at(const std::uint32_t* word) {
  return 0xFF800001U | (static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(word) >> 1U) & 0x3FFFFFU);
}

void protect(int access) {
  if (memory().used > 0 && mprotect(memory().arena, memory().used, access) != 0) std::abort();
}

}  // namespace

void poison(void* start, std::size_t bytes) {
  auto* words = static_cast<std::uint32_t*>(start);
  for (std::size_t i = 0; i < bytes / 4; ++i) words[i] = poison_at(words + i);
}

bool is_poisoned(const void* start, std::size_t bytes) {
  const auto* words = static_cast<const std::uint32_t*>(start);
  std::uint32_t changed = 0;
  for (std::size_t i = 0; i < bytes / 4; ++i) changed |= words[i] ^ poison_at(words + i);
  return changed == 0;
}

DeviceAccess::DeviceAccess() { protect(PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { protect(PROT_NONE); }

bool is_device_memory(const void* start, std::size_t bytes) { return holds(memory().device, start, bytes); }

bool is_host_address(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  if (byte >= memory().arena && byte < memory().arena + kCapacity) return false;
  const auto into_page =
      reinterpret_cast<std::uintptr_t>(address) % static_cast<std::uintptr_t>(getpagesize());
  unsigned char resident = 0;
  return mincore(const_cast<std::byte*>(byte - into_page), 1, &resident) == 0;
}

cudaError_t check_guards() {
  for (const auto& [start, size] : memory().device) {
    if (is_poisoned(start - kGuard, kGuard) && is_poisoned(start + round_up(size, 4), kGuard)) continue;
    return fail(cudaErrorIllegalAddress,
                "a write went outside an allocation of " + std::to_string(size) + " bytes");
  }
  return cudaSuccess;
}

}  // namespace ckptcheck::emulation

namespace emulation = ckptcheck::emulation;

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  if (const cudaError_t result = emulation::finish_all("cudaMalloc"); result != cudaSuccess) return result;
  emulation::Memory& all = emulation::memory();
  const std::size_t span = emulation::round_up(bytes, emulation::kGuard) + 2 * emulation::kGuard;
  if (all.arena == MAP_FAILED || bytes > emulation::kCapacity || span > emulation::kCapacity - all.used) {
    return emulation::fail(cudaErrorMemoryAllocation, "out of memory");
  }
  std::byte* start = all.arena + all.used;
  all.used += span;
  const emulation::DeviceAccess access;
  emulation::poison(start, span);
  all.device[start + emulation::kGuard] = bytes;
  *memory = start + emulation::kGuard;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const cudaError_t result = emulation::finish_all("cudaFree");
  emulation::Memory& all = emulation::memory();
  const auto found = all.device.find(static_cast<std::byte*>(memory));
  if (found == all.device.end())
    return emulation::fail(cudaErrorInvalidValue, "cudaFree of memory that is not allocated");
  {
    const emulation::DeviceAccess access;
    emulation::poison(memory, found->second);
  }
  all.device.erase(found);
  if (all.device.empty()) all.used = 0;
  return result;
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  if (const cudaError_t result = emulation::finish_all("cudaMallocHost"); result != cudaSuccess)
    return result;
  auto* start = new std::byte[bytes];
  emulation::memory().pinned[start] = bytes;
  *memory = start;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const cudaError_t result = emulation::finish_all("cudaFreeHost");
  emulation::memory().pinned.erase(static_cast<std::byte*>(memory));
  delete[] static_cast<std::byte*>(memory);
  return result;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = emulation::kCapacity;
  *free = emulation::kCapacity - emulation::memory().used;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool up = kind == cudaMemcpyHostToDevice;
  if (!emulation::is_device_memory(up ? to : from, bytes) ||
      !emulation::holds(emulation::memory().pinned, up ? from : to, bytes)) {
    return emulation::fail(
        cudaErrorInvalidValue,
        "a copy must go between one device allocation and pinned memory, as its kind says");
  }
  return emulation::enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  if (!emulation::is_device_memory(memory, bytes))
    return emulation::fail(cudaErrorInvalidValue, "cudaMemsetAsync outside an allocation");
  return emulation::enqueue(stream, [=] {
    std::memset(memory, value, bytes);
    return cudaSuccess;
  });
}
