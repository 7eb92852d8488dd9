#include "harness/transform/operation.h"

#include <algorithm>

#include "harness/tree/dtype.h"

namespace ckptcheck {
namespace {

using Obstacle = std::optional<std::string>;

struct Kind {
  std::string name;
  Words keys;
  Obstacle (*obstacle)(const Node&);
};

Obstacle none(const Node& /*operation*/) { return std::nullopt; }

Obstacle unknown_sizes(const Node& operation) {
  if (!operation.items_at("sizes").empty()) return std::nullopt;
  return "it concatenates without `sizes`, so a reverse could only guess where to split";
}

Obstacle lossy_cast(const Node& operation) {
  const DType from = *dtype_named(operation.at("from").one_of(dtype_names()));
  const DType to = *dtype_named(operation.at("to").one_of(dtype_names()));
  if (casts_exactly(from, to)) return std::nullopt;
  return fmt::format("its cast from {} to {} loses bits", name_of(from), name_of(to));
}

const std::vector<Kind>& kinds() {
  static const std::vector<Kind> kKinds{
      {"transpose", {"op"}, none},
      {"split", {"op", "dim", "sizes"}, none},
      {"concatenate", {"op", "dim", "sizes"}, unknown_sizes},
      {"stack", {"op", "dim"}, none},
      {"unstack", {"op", "dim"}, none},
      {"interleave", {"op", "dim"}, none},
      {"rope_permute", {"op", "heads"}, none},
      {"cast", {"op", "from", "to"}, lossy_cast},
  };
  return kKinds;
}

}  // namespace

Operation read_operation(const Node& node) {
  const bool bare = node.value().as<std::string>() != nullptr;
  Words names;
  for (const Kind& kind : kinds()) names.push_back(kind.name);
  const std::string name = (bare ? node : node.at("op")).one_of(names);
  const Kind& kind =
      *std::find_if(kinds().begin(), kinds().end(), [&](const Kind& each) { return each.name == name; });

  const Value no_arguments = Value::Table{};
  const Node operation = bare ? Node(no_arguments, node.place().file, node.place().line) : node;
  operation.allow(kind.keys);
  if (const auto dim = operation.find("dim")) dim->integer();
  if (const auto heads = operation.find("heads")) heads->integer(1);
  for (const Node& size : operation.items_at("sizes")) size.integer(0);
  return {name, kind.obstacle(operation)};
}

}  // namespace ckptcheck
