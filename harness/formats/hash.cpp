#include "harness/formats/hash.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <xxhash.h>

#include <condition_variable>
#include <mutex>

#include "harness/tree/parallel.h"

// Builds of the library that choose their vector instructions at run time have this, as Debian's does.
// NOLINTNEXTLINE(readability-identifier-naming): xxHash names it
extern "C" [[gnu::weak]] decltype(XXH3_64bits_update) XXH3_64bits_update_dispatch;

#include "harness/tree/error.h"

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

std::string digest_of(const Tensor& tensor, const char* algorithm) {
  const auto require = [&](bool done) {
    if (!done) throw Error("OpenSSL cannot compute {}", algorithm);
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(state && EVP_DigestInit_ex(state.get(), EVP_get_digestbyname(algorithm), nullptr) == 1);
  tensor.stream([&](std::span<const std::byte> bytes) {
    require(EVP_DigestUpdate(state.get(), bytes.data(), bytes.size()) == 1);
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  require(EVP_DigestFinal_ex(state.get(), digest.data(), &size) == 1);
  std::string text;
  for (const unsigned char byte : std::span(digest).first(size)) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace ckptcheck
