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
  Place place;
  std::string scope;  // empty, or a prefix that ends in a dot or a slash; keys outside it never match
  std::vector<Pattern> sources;
  std::vector<Pattern> targets;
  std::vector<Operation> operations;
  bool declared_irreversible = false;

  bool matches_source(std::string_view key) const;
  bool matches_target(std::string_view key) const;

  // Judged from the declaration; no tensor is touched.
  std::optional<std::string> why_irreversible() const;
  // The part of that which executing it could not overturn.
  std::optional<std::string> why_names_do_not_reverse() const;
};

// What went wrong with a transform.
struct Trouble {
  std::string transform;
  std::string cause;
};

Transform read_transform(const Node& table);

}  // namespace ckptcheck
