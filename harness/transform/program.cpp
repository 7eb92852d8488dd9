#include "harness/transform/program.h"

#include <algorithm>

namespace ckptcheck {
namespace {

using Effect = Operation::Effect;

Grid turned(const Grid& grid) {
  Grid columns(grid[0].size());
  for (const Tensors& row : grid) {
    if (row.size() != columns.size())
      throw Error("its patterns stand for {} and for {} tensors", columns.size(), row.size());
    for (std::size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
  }
  return columns;
}

// The lists that an operation takes one at a time, and the grid that their results make.
struct Batches {
  bool by_column, singly;

  Grid of(const Grid& grid) const {
    if (!singly) return by_column ? turned(grid) : grid;
    Grid lists;
    for (const Tensors& row : grid) {
      for (const Tensor& tensor : row) lists.push_back({tensor});
    }
    return lists;
  }

  Grid back(const Grid& lists, Grid like) const {
    if (!singly) return by_column ? turned(lists) : lists;
    auto next = lists.begin();
    for (Tensors& row : like) {
      for (Tensor& tensor : row) tensor = next++->front();
    }
    return like;
  }
};

Grid in_memory(Grid grid) {
  for (Tensors& row : grid) {
    for (Tensor& tensor : row) tensor = tensor.in_memory();
  }
  return grid;
}

Tensors apply(const Operation& operation, Operation::Step step, const Tensors& in,
              const Operation::Outline& out) {
  try {
    return step(operation, in, out);
  } catch (const Error& error) {
    throw Error("{}: {}", step == operation.forward ? operation.name : "the reverse of " + operation.name,
                error.what());
  }
}

std::string shapes_of(const Grid& grid) {
  Words shapes;
  for (const Tensors& row : grid) {
    for (const Tensor& tensor : row) shapes.push_back(tensor.show());
  }
  return join_some(shapes, 4);
}

}  // namespace

Program::Program(const Transform& transform) {
  const auto fail = [&](std::string_view cause) {
    throw PlacedError(transform.place,
                      fmt::format("the transform \"{}\" cannot be executed: {}", transform.name, cause));
  };
  const std::size_t source_indices = transform.sources[0].index_count();
  const std::size_t target_indices = transform.targets[0].index_count();
  const std::size_t targets = transform.targets.size();
  std::size_t rows = transform.sources.size();
  for (const Operation& operation : transform.operations) {
    const bool merges = operation.effect == Effect::kMerges || operation.effect == Effect::kMayMerge;
    const bool spreads = operation.effect == Effect::kSpreads || operation.effect == Effect::kMaySpread;
    const bool on_patterns = merges ? rows > 1 && rows != targets : spreads && rows == 1 && targets > 1;
    const bool on_index = merges ? !merges_index_ && source_indices == target_indices + 1
                                 : spreads && !spreads_index_ && target_indices == source_indices + 1;
    if (on_index && (operation.prefers_index || !on_patterns)) {
      (merges ? merges_index_ : spreads_index_) = true;
      stages_.push_back({&operation, Across::kIndex, merges ? 1U : 0U});
    } else if (on_patterns || (operation.effect == Effect::kMerges && rows > 1)) {
      rows = merges ? 1 : targets;
      pairwise_ = false;
      stages_.push_back({&operation, Across::kPatterns, rows});
    } else if (operation.effect == Effect::kMerges || operation.effect == Effect::kSpreads) {
      fail(fmt::format("`{}` needs several {}s, or one `*` more on that side", operation.name,
                       merges ? "source" : "target"));
    } else {
      stages_.push_back({&operation, Across::kNothing, 1});
    }
  }
  // Several names for one target are executed, and then found to have no reverse.
  const bool merges_names = targets == 1 && transform.operations.empty();
  if (rows != targets && !merges_names)
    fail(fmt::format("its operations give {} for {}", counted(static_cast<long long>(rows), "tensor"),
                     counted(static_cast<long long>(targets), "target")));
  const bool same_indices =
      std::all_of(transform.sources.begin(), transform.sources.end(),
                  [&](const Pattern& each) { return each.index_count() == source_indices; });
  if ((!pairwise_ || merges_index_) && !same_indices) fail("its sources differ in their number of `*`");
}

Grid Program::run(Grid grid) const {
  for (const Stage& stage : stages_) {
    const Batches batches{stage.across == Across::kPatterns, stage.across == Across::kNothing};
    Grid lists = batches.of(grid);
    for (Tensors& list : lists) list = apply(*stage.operation, stage.operation->forward, list, {stage.count});
    grid = batches.back(lists, grid);
  }
  return grid;
}

std::optional<std::string> Program::why_no_round_trip(const Grid& source) const {
  if (stages_.empty()) return std::nullopt;
  const Grid original = in_memory(source);
  Grid grid = original;
  std::vector<std::vector<Operation::Outline>> outlines;
  for (const Stage& stage : stages_) {
    const Batches batches{stage.across == Across::kPatterns, stage.across == Across::kNothing};
    Grid lists = batches.of(grid);
    outlines.emplace_back();
    for (Tensors& list : lists) {
      outlines.back().push_back({list.size(), list[0].dtype});
      list = apply(*stage.operation, stage.operation->forward, list, {stage.count});
    }
    grid = in_memory(batches.back(lists, grid));
  }
  try {
    for (std::size_t i = stages_.size(); i-- > 0;) {
      const Stage& stage = stages_[i];
      const Batches batches{stage.across == Across::kPatterns, stage.across == Across::kNothing};
      Grid lists = batches.of(grid);
      for (std::size_t j = 0; j < lists.size(); ++j)
        lists[j] = apply(*stage.operation, stage.operation->inverse, lists[j], outlines[i][j]);
      grid = in_memory(batches.back(lists, grid));
    }
  } catch (const Error& error) {
    return error.what();
  }
  for (std::size_t row = 0; row < grid.size(); ++row) {
    for (std::size_t column = 0; column < grid[row].size(); ++column) {
      const Tensor& back = grid[row][column];
      const Tensor& given = original[row][column];
      if (back.shape != given.shape)
        return fmt::format("{} came back as {}", shapes_of(original), shapes_of(grid));
      if (back.bytes() != given.bytes()) return fmt::format("{} came back with other bits", given.show());
    }
  }
  return std::nullopt;
}

}  // namespace ckptcheck
