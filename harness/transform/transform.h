#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/transform/operation.h"
#include "harness/transform/pattern.h"

namespace ckptcheck {

// A rule that turns a checkpoint's keys into a model's, perhaps changing their tensors on the way.
struct Transform {
  std::string name;
  std::string scope;  // empty, or a prefix that ends in a dot or a slash; keys outside it never match
  std::vector<Pattern> sources;
  std::vector<Pattern> targets;
  std::vector<Operation> operations;
  bool declared_irreversible = false;

  bool matches_source(std::string_view key) const;
  bool matches_target(std::string_view key) const;

  // Judged from the declaration; no tensor is touched.
  std::optional<std::string> why_irreversible() const;
};

Transform read_transform(const Node& table);

}  // namespace ckptcheck
