#pragma once

#include <memory>
#include <span>
#include <string>

#include "harness/tree/tensor.h"

struct XXH3_state_s;

namespace ckptcheck {

// XXH3 with 64 bits, as `xxhsum -H3` computes it. It detects accidents, not forgery.
class Hasher {
 public:
  Hasher();

  void add(std::span<const std::byte> bytes);
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

// The hash of the tensor's bytes alone.
std::string hash_of(const Tensor& tensor);

// The same, sooner, for a tensor that several threads may read at once.
std::string hash_of_file(const Tensor& bytes);

// In hexadecimal. `algorithm` is OpenSSL's name for it, such as "SHA256".
std::string digest_of(const Tensor& tensor, const char* algorithm);

}  // namespace ckptcheck
