#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "harness/tree/tensor.h"
#include "harness/tree/value.h"

namespace ckptcheck {

// A Value here is a scalar, or a list or table with nothing in it.
using Leaf = std::variant<Value, Tensor>;

// Everything observed: leaves under keys whose parts are joined by `/`.
using Tree = std::map<std::string, Leaf, std::less<>>;

std::string join_key(std::string_view parent, std::string_view child);

// Lists are keyed by index. Both throw an Error if a key is taken, since one leaf would hide another.
void add_value(Tree& tree, std::string_view key, const Value& value);
void add_tree(Tree& tree, std::string_view key, const Tree& branch);

// For a user's file, which must open whole: if the key is taken, the leaf gets `~2`, `~3`, ... after it.
void add_distinct(Tree& tree, const std::string& key, Leaf leaf);
void add_distinct_values(Tree& tree, std::string_view key, const Value& value);

Tree tree_of(const Value& value);

// What lies at or under `key`, with that prefix removed. The empty key selects everything.
Tree subtree(const Tree& tree, std::string_view key);

// Null unless the key holds a tensor.
const Tensor* find_tensor(const Tree& tree, std::string_view key);

Words keys_of(const Tree& tree);
std::string show(const Leaf& leaf);

}  // namespace ckptcheck
