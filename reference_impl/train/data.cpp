#include "reference_impl/train/data.h"

#include <algorithm>

#include "harness/formats/safetensors.h"

namespace ckptcheck::reference {
namespace {

constexpr std::string_view kBuiltInText =
    "A run is stopped and started again. It must pick up the same weights, the same moments and the same "
    "place in its data; it must draw the same masks and use the same rate. If one of these is lost, nothing "
    "crashes: the loss goes on falling, a little differently, and nobody is told. So we stop it on purpose, "
    "start it again, and compare every single bit.";

Tokens to_tokens(const Tensor& tensor, int vocab, const std::string& where, bool may_be_ignored = false) {
  if (is_floating(tensor.dtype))
    throw Error("{}: tokens must be whole numbers, not {}", where, name_of(tensor.dtype));
  Tokens tokens;
  tokens.reserve(tensor.elements());
  tensor.stream([&](std::span<const std::byte> chunk) {
    for (std::size_t at = 0; at < chunk.size(); at += size_of(tensor.dtype)) {
      const double token = decode(tensor.dtype, &chunk[at]);
      if ((token < 0 || token >= vocab) && (!may_be_ignored || token != kIgnoredTarget)) {
        throw Error("{}: item {}: token {} is outside the vocabulary of {}", where, tokens.size(), token,
                    vocab);
      }
      tokens.push_back(static_cast<std::int32_t>(token));
    }
  });
  return tokens;
}

Tensor tensor_in(const Tree& tree, const std::string& key, const fs::path& path) {
  const auto found = tree.find(key);
  if (found == tree.end()) {
    throw Error("{}: has no tensor \"{}\"; it has {}", path.string(), key,
                tree.empty() ? "none" : join_some(keys_of(tree)));
  }
  return std::get<Tensor>(found->second);
}

}  // namespace

Tokens built_in_tokens(int vocab) {
  Tokens tokens;
  for (const char letter : kBuiltInText) tokens.push_back(letter % vocab);
  return tokens;
}

Tokens read_text_tokens(const fs::path& path, int vocab) {
  return to_tokens(file_bytes(path), vocab, path.string());
}

Tokens read_tokens(const fs::path& path, int vocab) {
  Tensor file = file_bytes(path);
  std::string start(std::min<std::uint64_t>(file.byte_size(), 16), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (looks_like_safetensors(start) || path.extension() == ".safetensors") {
    return to_tokens(tensor_in(read_safetensors(path), "tokens", path), vocab, path.string() + ": tokens");
  }
  if (file.byte_size() % 2 != 0)
    throw Error("{}: has an odd number of bytes, so it is not 16-bit tokens", path.string());
  return to_tokens({DType::kU16, {file.shape[0] / 2}, file.read}, vocab, path.string());
}

Batch read_batch(const fs::path& path, int vocab) {
  const Tree tree = read_safetensors(path);
  const Tensor inputs = tensor_in(tree, "inputs", path);
  const Tensor targets = tensor_in(tree, "targets", path);
  if (inputs.shape != targets.shape || inputs.shape.empty() || inputs.shape.size() > 2 ||
      inputs.elements() == 0 || inputs.elements() > kLargestSize) {
    throw Error("{}: inputs and targets must both be [length] or [batch, length], not {} and {}",
                path.string(), show_shape(inputs.shape), show_shape(targets.shape));
  }
  const auto length = static_cast<int>(inputs.shape.back());
  Batch batch{static_cast<int>(inputs.elements()) / length, length,
              to_tokens(inputs, vocab, path.string() + ": inputs"),
              to_tokens(targets, vocab, path.string() + ": targets", true)};
  if (std::count(batch.targets.begin(), batch.targets.end(), kIgnoredTarget) == std::ssize(batch.targets)) {
    throw Error("{}: targets: all are {}, so there is no loss", path.string(), kIgnoredTarget);
  }
  return batch;
}

}  // namespace ckptcheck::reference
