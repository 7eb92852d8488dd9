#pragma once

#include <set>

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

inline constexpr const char* kKeepTheLastOne =
    "Keep the previous checkpoint, and save or copy this one again.";

// What the leaves of a file amount to.
struct FileContents {
  bool has_tensors = false;  // with at least one element
  bool has_weights = false;
  bool has_training_state = false;  // tensors of an optimizer, a generator or the like
  bool is_unread = false;           // bytes that may hold any of these
  bool has_plain_names = false;     // some weight has a key that a plain model's state dict could have
  bool has_a_layer = false;         // and not only such tensors as fixed noise
  std::string wrapped_key;          // the first with a part that a wrapper has put into it
  std::string hollow_weight;        // the key of a layer's weight that has the shape [0]

  bool is_whole() const { return has_weights && has_training_state; }
  void add(const FileContents& other);
};

// One folder of a checkpoint, without what its subfolders hold.
struct FolderContents {
  // By their own names. The empty name stands for shards or a distributed checkpoint, and for a lone file.
  std::map<std::string, FileContents, std::less<>> files;
  std::set<std::string> subfolders;  // relative to the checkpoint
};

// By their names relative to the checkpoint, whose own is empty.
using Inventory = std::map<std::string, FolderContents, std::less<>>;

// Reads no tensor.
Inventory inventory_of(const Checkpoint& checkpoint);

// Everything in a folder and below it.
FileContents contents_under(const Inventory& inventory, const std::string& folder);

// Whether the name, like optimizer.pt or rng_state_0.pth, says that the file is not meant to hold weights.
bool is_named_as_training_state(std::string_view file);

std::string parent_of(std::string_view path);
std::string_view last_part_of(std::string_view path);

// Null unless the key holds a scalar.
const Value* find_value(const Tree& tree, std::string_view key);

}  // namespace ckptcheck
