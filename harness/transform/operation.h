#pragma once

#include <optional>
#include <string>

#include "harness/tree/node.h"
#include "harness/tree/tensor.h"

namespace ckptcheck {

using Tensors = std::vector<Tensor>;

// One thing that a transform does to tensors: docs/checkpoints.md.
struct Operation {
  // What an operation does to the number of tensors. A kMay... one also works on a single tensor.
  enum class Effect { kKeeps, kMerges, kMayMerge, kSpreads, kMaySpread };

  // What is known of a result besides the arguments: how many tensors it has (0 if any), and their type.
  struct Outline {
    std::size_t count = 0;
    DType dtype = DType::kU8;
  };
  using Step = Tensors (*)(const Operation&, const Tensors&, const Outline&);

  std::string name;
  Effect effect = Effect::kKeeps;
  bool prefers_index = false;  // if it could work across patterns or across an index, it takes the index
  // Both give views, and throw an Error if the tensors do not fit. The inverse never sees the source's
  // shapes.
  Step forward = nullptr, inverse = nullptr;
  std::optional<std::string> why_irreversible;  // judged from the declaration

  std::int64_t dim = 0;
  Shape dims, sizes;
  std::int64_t parts = 2, groups = 0, heads = 0;
  std::optional<DType> from, to;
};

// A name, or a table with `op` and that operation's arguments.
Operation read_operation(const Node& node);

}  // namespace ckptcheck
