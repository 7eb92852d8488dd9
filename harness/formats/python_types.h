#pragma once

#include "harness/tree/tree.h"

// What Python restores from a pickle that the keys and the leaves do not show. It is a second tree, so that a
// pickle has the same keys as JSON or safetensors with the same content. Its entries are named after the key
// that they describe, and only what cannot be told from the leaf is listed.
namespace ckptcheck {

// KEY/__type__ is the type of a container, of the pickle's root, and of a leaf that is not of its plain type.
inline constexpr std::string_view kTypeEntry = "__type__";
// KEY/__key_type__ is the type of the dict key that KEY ends with, unless that is a string with no slash.
inline constexpr std::string_view kKeyTypeEntry = "__key_type__";
// KEY/__order__ lists a dict's keys, if their order matters.
inline constexpr std::string_view kOrderEntry = "__order__";
// MODULE._metadata is a module's entry in the `_metadata` of its state dict, as one line.
inline constexpr std::string_view kModuleEntry = "_metadata";
inline constexpr std::string_view kFirstVersion = "version = 1";

inline constexpr std::string_view kTensorType = "torch.Tensor";
inline constexpr std::string_view kParameterType = "torch.nn.Parameter";
inline constexpr std::string_view kNumpyScalarType = "numpy.generic";
inline constexpr std::string_view kRequiresGrad = "(requires_grad=True)";

// "int", "str", "torch.Tensor" and so on.
std::string_view plain_type_of(const Value& scalar);
std::string_view plain_type_of(const Leaf& leaf);

// The string of one entry of a key, or null.
const std::string* find_entry(const Tree& types, std::string_view key, std::string_view entry);

// The entries that go with `select_subtree(tree, key)`.
Tree select_python_types(Tree types, const Tree& tree, std::string key);

// The tensor that a key is an attribute of, or lies under an attribute of.
std::optional<std::string_view> owning_tensor(const Tree& tree, std::string_view key);

}  // namespace ckptcheck
