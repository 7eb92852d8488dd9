#include "harness/transform/operation.h"

#include <algorithm>

#include "harness/transform/steps.h"

namespace ckptcheck {
namespace {

using Effect = Operation::Effect;

struct Kind {
  std::string name;
  Words keys;
  Effect effect;
  Operation::Step forward, inverse;
};

const std::vector<Kind>& kinds() {
  using namespace steps;
  static const std::vector<Kind> kKinds{
      {"transpose", {"op", "dims"}, Effect::kKeeps, transpose, transpose},
      {"split", {"op", "dim", "sizes"}, Effect::kSpreads, split, concatenate},
      {"concatenate", {"op", "dim", "sizes"}, Effect::kMerges, concatenate, split},
      {"stack", {"op", "dim"}, Effect::kMerges, stack, unstack},
      {"unstack", {"op", "dim"}, Effect::kSpreads, unstack, stack},
      {"interleave", {"op", "dim", "sizes", "parts", "groups"}, Effect::kMayMerge, interleave, deinterleave},
      {"deinterleave",
       {"op", "dim", "sizes", "parts", "groups"},
       Effect::kMaySpread,
       deinterleave,
       interleave},
      {"rope_permute", {"op", "heads"}, Effect::kKeeps, rope_permute, rope_unpermute},
      {"rope_unpermute", {"op", "heads"}, Effect::kKeeps, rope_unpermute, rope_permute},
      {"copy", {"op"}, Effect::kSpreads, copy, take_first},
      {"cast", {"op", "from", "to"}, Effect::kKeeps, cast_forward, cast_back},
  };
  return kKinds;
}

std::optional<std::string> obstacle_of(const Operation& operation) {
  if (operation.name == "concatenate" && operation.sizes.empty())
    return "it concatenates without `sizes`, so a reverse could only guess where to split";
  if (!operation.to) return std::nullopt;
  if (!operation.from) return "it casts without `from`, so a reverse could only guess the type";
  if (casts_exactly(*operation.from, *operation.to)) return std::nullopt;
  return fmt::format("its cast from {} to {} loses bits", name_of(*operation.from), name_of(*operation.to));
}

void read_arguments(const Node& table, Operation& into) {
  constexpr std::int64_t kMostParts = 1'000'000;
  constexpr std::int64_t kLargestSize = std::int64_t{1} << 40;
  const auto dtype = [](const Node& name) { return dtype_named(name.one_of(dtype_names())); };
  if (const auto dim = table.find("dim")) into.dim = dim->integer();
  for (const Node& dim : table.items_at("dims")) into.dims.push_back(dim.integer());
  if (const auto dims = table.find("dims"); dims && into.dims.size() != 2)
    dims->fail("must be two dimensions");
  for (const Node& size : table.items_at("sizes")) into.sizes.push_back(size.integer(0, kLargestSize));
  if (const auto parts = table.find("parts")) into.parts = parts->integer(2, kMostParts);
  if (const auto groups = table.find("groups")) into.groups = groups->integer(1);
  if (const auto heads = table.find("heads")) into.heads = heads->integer(1, kMostParts);
  if (const auto from = table.find("from")) into.from = dtype(*from);
  if (into.name == "cast") into.to = dtype(table.at("to"));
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
  const Node table = bare ? Node(no_arguments, node.place().file, node.place().line) : node;
  table.allow(kind.keys);
  Operation operation{name, kind.effect, name.ends_with("stack"), kind.forward, kind.inverse};
  read_arguments(table, operation);
  operation.why_irreversible = obstacle_of(operation);
  return operation;
}

}  // namespace ckptcheck
