#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "harness/formats/file.h"
#include "reference_impl/model/pass.h"

namespace ckptcheck::reference {

using Tokens = std::vector<std::int32_t>;

// A stream of tokens to cut into batches, or the one batch of every step.
using Data = std::variant<Tokens, Batch>;

// A short text, folded into the vocabulary. With the default settings an epoch is five steps.
Tokens built_in_tokens(int vocab);

// These refuse a token outside the vocabulary.
Tokens read_text_tokens(const fs::path& path, int vocab);  // each byte is a token
Tokens read_tokens(const fs::path& path, int vocab);       // safetensors with `tokens`, or raw 16-bit numbers
Batch read_batch(const fs::path& path, int vocab);         // safetensors with `inputs` and `targets`

}  // namespace ckptcheck::reference
