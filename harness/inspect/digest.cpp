#include "harness/inspect/digest.h"

#include "harness/formats/hash.h"
#include "harness/tree/error.h"
#include "harness/tree/recode.h"

namespace ckptcheck {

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
    digest->bytes = digest_of(*tensor, "SHA256");
    if (is_packed(tensor->dtype) && is_decodable(tensor->dtype))
      digest->dequantised = digest_of(cast(*tensor, DType::kF32), "SHA256");
  };
  for_each_piece(jobs, hash, meter);
  return digests;
}

}  // namespace ckptcheck
