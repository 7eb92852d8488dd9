#include "harness/inspect/digest.h"

#include <openssl/evp.h>

#include <memory>

#include "harness/tree/error.h"
#include "harness/tree/recode.h"

namespace ckptcheck {
namespace {

std::string sha256_of(const Tensor& tensor) {
  const auto require = [](bool done) {
    if (!done) throw Error("OpenSSL cannot compute SHA-256");
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr) == 1);
  tensor.stream([&](std::span<const std::byte> bytes) {
    require(EVP_DigestUpdate(state.get(), bytes.data(), bytes.size()) == 1);
  });
  std::array<unsigned char, 32> digest{};
  require(EVP_DigestFinal_ex(state.get(), digest.data(), nullptr) == 1);
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace

Digests digests_of(const Tree& tree, const Meter& meter) {
  Digests digests;
  std::vector<std::pair<const Tensor*, Digest*>> work;
  std::vector<Job> jobs;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr) continue;
    work.emplace_back(tensor, &digests[key]);
    jobs.push_back({1, tensor->byte_size(), true});
  }
  const auto hash = [&](const Piece& piece, Buffers&) {
    const auto [tensor, digest] = work[piece.job];
    digest->bytes = sha256_of(*tensor);
    if (is_packed(tensor->dtype) && is_decodable(tensor->dtype))
      digest->dequantised = sha256_of(cast(*tensor, DType::kF32));
  };
  for_each_piece(jobs, hash, meter);
  return digests;
}

}  // namespace ckptcheck
