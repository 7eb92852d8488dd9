#pragma once

#include <string_view>

namespace ckptcheck {

// What a layer does in a transformer. Those that are often fused are in their usual order.
enum class Role {
  kQuery,
  kKey,
  kValue,
  kGate,
  kUp,
  kDown,
  kAttentionOutput,
  kEmbedding,
  kHead,
  kFirstNorm,
  kSecondNorm,
  kLastNorm,
  kUnknown
};

// Guessed from the layer's name, as transformers, Meta, GGUF and nanoGPT spell it: the part before the key's
// last.
Role role_of(std::string_view key);

}  // namespace ckptcheck
