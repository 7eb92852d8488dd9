#include "harness/formats/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace ckptcheck {

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

std::string Hasher::hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::string hash_of(const Tensor& tensor) {
  Hasher hasher;
  tensor.stream([&](std::span<const std::byte> chunk) { hasher.add(chunk); });
  return hasher.hex();
}

}  // namespace ckptcheck
