#pragma once

#include "harness/tree/tree.h"

// Tensors that a tree holds as several leaves: codes, scales and the like.
namespace ckptcheck {

// A subclass that wraps has its values under KEY, and its attributes and `__class__` under KEY/__stored__/.
// If we cannot decode it, KEY is its type and shape as a string: "BF16[8, 64]".
inline constexpr std::string_view kStoredEntry = "__stored__";
inline constexpr std::string_view kStoredClass = "__stored__/__class__";

// The key of the subclass that a key is an attribute of.
std::optional<std::string_view> stored_owner(std::string_view key);

// The type and shape, without values, of a subclass that we cannot decode.
std::optional<Tensor> undecoded_tensor(const Tree& tree, std::string_view key);

struct Quantised {
  std::string key;
  std::string form;              // its class or its scheme
  std::optional<Tensor> values;  // as floats; nothing if we cannot decode it
  Words codes;                   // the other keys that `values` stands for
  Words settings;                // the rest of its keys
  // The names that its keys have in the float model, where they have others.
  std::vector<std::pair<std::string, std::string>> plain_names;
  bool is_lossless = false;  // it only wraps its values
};

// Subclasses, PyTorch's own quantised tensors and packed parameters, and the weights of bitsandbytes.
std::vector<Quantised> quantised_in(const Tree& tree);

}  // namespace ckptcheck
