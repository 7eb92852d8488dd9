#include "harness/formats/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <condition_variable>
#include <mutex>

#include "harness/tree/parallel.h"

// Builds of the library that choose their vector instructions at run time have this, as Debian's does.
// NOLINTNEXTLINE(readability-identifier-naming): xxHash names it
extern "C" [[gnu::weak]] decltype(XXH3_64bits_update) XXH3_64bits_update_dispatch;

namespace ckptcheck {

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::span<const std::byte> bytes) {
  const auto update =
      XXH3_64bits_update_dispatch != nullptr ? XXH3_64bits_update_dispatch : XXH3_64bits_update;
  update(state_.get(), bytes.data(), bytes.size());
}

std::string Hasher::hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::string hash_of(const Tensor& tensor) {
  Hasher hasher;
  tensor.stream([&](std::span<const std::byte> chunk) { hasher.add(chunk); });
  return hasher.hex();
}

// The hash is sequential, but reading takes most of the time. So threads read ahead, and hash in turn.
std::string hash_of_file(const Tensor& bytes) {
  Hasher hasher;
  std::mutex mutex;
  std::condition_variable moved;
  std::uint64_t hashed = 0;
  for_each_piece({{bytes.elements(), bytes.byte_size()}}, [&](const Piece& piece, Buffers& buffers) {
    std::span<const std::byte> chunk;
    std::exception_ptr failure;
    try {
      chunk = bytes.read_elements(piece.first, piece.count, buffers[0]);
    } catch (...) {
      failure = std::current_exception();  // later pieces still wait for this one's turn
    }
    std::unique_lock lock(mutex);
    moved.wait(lock, [&] { return hashed == piece.first; });
    hasher.add(chunk);
    hashed += piece.count;
    moved.notify_all();
    if (failure) std::rethrow_exception(failure);
  });
  return hasher.hex();
}

}  // namespace ckptcheck
