#include "harness/formats/zero/partitions.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/tree/assemble.h"
#include "harness/tree/layout.h"

namespace ckptcheck::zero {
namespace {

[[noreturn]] void fail(const RankTree& rank, std::string_view key, std::string_view cause) {
  throw Error("{}: {}: {}; the file is corrupt, or is of another save than the others", rank.file, key,
              cause);
}

std::int64_t length_of(const Shape& shape) {
  return static_cast<std::int64_t>(Tensor{DType::kU8, shape}.elements());
}

std::int64_t rounded_up(std::int64_t length, std::int64_t unit) { return (length + unit - 1) / unit; }

const Tensor& vector_at(const RankTree& rank, const std::string& key) {
  const Tensor* tensor = find_tensor(rank.tree, key);
  if (tensor == nullptr || tensor->shape.size() != 1 || is_packed(tensor->dtype) || !tensor->has_values)
    fail(rank, key, "expected a flat tensor");
  return *tensor;
}

std::optional<std::int64_t> integer_at(const Tree& tree, const std::string& key) {
  const auto found = tree.find(key);
  const Value* value = found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
  return value != nullptr && value->as<std::int64_t>() != nullptr ? std::optional(*value->as<std::int64_t>())
                                                                  : std::nullopt;
}

// The first `lengths[rank]` elements of each rank's vector, one after another.
Tensor concatenated(const std::vector<RankTree>& ranks, const std::string& key, const Shape& lengths) {
  std::vector<Chunk> chunks;
  std::int64_t end = 0;
  const DType dtype = vector_at(ranks[0], key).dtype;
  for (const RankTree& rank : ranks) {
    const Tensor& tensor = vector_at(rank, key);
    const std::int64_t length = lengths[chunks.size()];
    if (tensor.dtype != dtype || tensor.shape[0] < length)
      fail(rank, key, fmt::format("is {}, but should be {}", tensor.show(), Tensor{dtype, {length}}.show()));
    chunks.push_back({{end}, reshaped(tensor, {length})});
    end += length;
  }
  return assembled(dtype, {end}, std::move(chunks));
}

// The last ranks' stretches may be padding, which lies beyond the shape.
Tensor interleaved(const Tensor& flat, std::int64_t ranks, std::int64_t offset, const Shape& shape) {
  return reshaped(strided(flat.read, flat.dtype, {ranks, rounded_up(length_of(shape), ranks)},
                          {flat.shape[0] / ranks, 1}, offset),
                  shape);
}

// One flat vector of weights, and the parameters in it.
struct Flat {
  Shape lengths;  // on each rank
  std::vector<std::pair<const Parameter*, std::int64_t>> offsets;
};

class Cutter {
 public:
  Cutter(std::vector<RankTree> ranks, const Groups& groups)
      : ranks_(std::move(ranks)), groups_(groups), count_(std::ssize(ranks_)) {
    result_.is_stage_three = find_tensor(ranks_[0].tree, "fp32_flat_groups/0") != nullptr;
    master_ = result_.is_stage_three ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
  }

  Unpartitioned run() {
    require_one_world();
    measure();
    result_.is_stage_three ? place_in_each_rank() : place_across_ranks();
    for (RankTree& rank : ranks_) unwrap_base_optimizer(rank.tree);
    for (std::size_t index = 0; index < flats_.size(); ++index) {
      cut(
          index, fmt::format("{}/{}", master_, index), [](const std::string& name) { return name; },
          result_.weights);
      cut_state(index);
    }
    name_the_groups_parameters();
    add_the_rest();
    return std::move(result_);
  }

 private:
  void require_one_world() const {
    for (const RankTree& rank : ranks_) {
      for (const auto& [group, count] : subtree(rank.tree, "partition_count")) {
        if (show(count) == std::to_string(count_)) continue;
        if (rank.rank == 0 && !group.empty() && group != "0")
          throw UnreadFormat(rank.file, "a ZeRO checkpoint with expert parallelism, for --consolidate");
        fail(rank, "partition_count",
             fmt::format("is {}, but there are files of {}", show(count), counted(count_, "rank")));
      }
      if (!subtree(rank.tree, "ds_zero_partition_groups").empty())
        throw UnreadFormat(rank.file, "a ZeRO checkpoint with expert parallelism, for --consolidate");
    }
  }

  void measure() {
    const auto key = [&] { return fmt::format("{}/{}", master_, flats_.size()); };
    while (flats_.empty() ||
           std::ranges::any_of(ranks_, [&](const RankTree& rank) { return rank.tree.contains(key()); })) {
      Flat flat;
      for (const RankTree& rank : ranks_) {
        flat.lengths.push_back(vector_at(rank, key()).shape[0]);
        // Only the padding at the end of stages 1 and 2 makes a rank's stretch shorter than the first one's.
        const std::int64_t padding =
            integer_at(rank.tree, fmt::format("group_paddings/{}", flats_.size())).value_or(-1);
        const std::int64_t first = flat.lengths[0], own = flat.lengths.back();
        const bool follows_a_short_one = rank.rank > 0 && flat.lengths[rank.rank - 1] < first;
        if (result_.is_stage_three
                ? own != first
                : own > first || (follows_a_short_one && own > 0) || (own < first && padding == 0))
          fail(rank, key(), fmt::format("has {} elements, but the first rank's has {}", own, first));
      }
      flats_.push_back(std::move(flat));
    }
  }

  void place_across_ranks() {
    if (flats_.size() != groups_.size())
      fail(ranks_[0], master_,
           fmt::format("has {}, but the model's file lists {}", counted(std::ssize(flats_), "group"),
                       groups_.size()));
    for (std::size_t index = 0; index < flats_.size(); ++index) {
      Flat& flat = flats_[index];
      std::int64_t stored = 0, offset = 0;
      for (const std::int64_t length : flat.lengths) stored += length;
      const auto refuse = [&] {
        fail(ranks_.back(), fmt::format("{}/{}", master_, index),
             fmt::format("the ranks hold {} elements, which does not fit the shapes in the model's file",
                         stored));
      };
      for (const Parameter& parameter : groups_[index]) {
        const std::string key = fmt::format("param_alignment_paddings/{}/{}", index, flat.offsets.size());
        const std::int64_t padding = integer_at(ranks_[0].tree, key).value_or(0);
        if (length_of(parameter.shape) > stored - offset || padding < 0 || padding > INT32_MAX) refuse();
        flat.offsets.emplace_back(&parameter, offset);
        offset += length_of(parameter.shape) + padding;
      }
      if (rounded_up(offset, 2 * count_) != rounded_up(stored, 2 * count_)) refuse();
    }
  }

  // A large group has several flat vectors, and a parameter lies in one of them.
  void place_in_each_rank() {
    std::size_t index = 0;
    std::int64_t offset = 0;
    const auto refuse = [&] {
      fail(ranks_[0], fmt::format("{}/{}", master_, index), "does not fit the shapes in the model's file");
    };
    for (const auto& group : groups_) {
      for (const Parameter& parameter : group) {
        const std::int64_t stretch = rounded_up(length_of(parameter.shape), count_);
        for (; stretch > 0 && offset == flats_[index].lengths[0] && index + 1 < flats_.size(); offset = 0)
          ++index;
        if (stretch > flats_[index].lengths[0] - offset) refuse();
        flats_[index].offsets.emplace_back(&parameter, offset);
        offset += stretch;
      }
    }
    for (; index < flats_.size(); ++index, offset = 0) {
      if (offset != flats_[index].lengths[0]) refuse();
    }
  }

  // An elastic checkpoint has a list of states, and the others have the optimizer's own state dict.
  void unwrap_base_optimizer(Tree& tree) const {
    Tree base = take_branch(tree, result_.is_stage_three ? "optimizer_state_dict" : "base_optimizer_state");
    for (auto& [key, leaf] : base) {
      const bool is_listed = is_digits(key.substr(0, key.find('/')));
      if (key != "state")
        add_distinct(tree, is_listed ? "state/" + key : key.empty() ? "base" : key, std::move(leaf));
    }
  }

  template <typename Name>
  void cut(std::size_t index, const std::string& key, const Name& name_of, Tree& into) {
    const Tensor flat = concatenated(ranks_, key, flats_[index].lengths);
    for (const auto& [parameter, offset] : flats_[index].offsets) {
      Tensor tensor = result_.is_stage_three ? interleaved(flat, count_, offset, parameter->shape)
                                             : Tensor{flat.dtype, parameter->shape,
                                                      starting_at(flat.read, flat.bytes_in(offset))};
      tensor.storage.id = Storage::new_id();
      if (!into.emplace(name_of(parameter->name), std::move(tensor)).second)
        fail(ranks_[0], parameter->name, "the model's file lists it twice");
    }
    for (RankTree& rank : ranks_) {
      rank.tree.erase(key);
      rank.tree.erase(key + "/ds_id");
    }
  }

  // A moment is as long as the weights, perhaps with the padding that they are saved without.
  bool is_cut_like_the_weights(const RankTree& rank, std::size_t index, const std::string& key) const {
    const Tensor* tensor = find_tensor(rank.tree, key);
    if (tensor == nullptr || tensor->shape.size() != 1) return false;
    const std::int64_t excess = tensor->shape[0] - flats_[index].lengths[rank.rank];
    return excess == 0 || excess == integer_at(rank.tree, fmt::format("group_paddings/{}", index)) ||
           (!rank.tree.contains("group_paddings/0") && !result_.is_stage_three && excess > 0 &&
            excess < 2 * count_);
  }

  static Value count_in(const RankTree& rank, const std::string& key) {
    const auto found = rank.tree.find(key);
    if (found == rank.tree.end()) fail(rank, key, "is missing");
    const auto* tensor = std::get_if<Tensor>(&found->second);
    if (tensor == nullptr) return std::get<Value>(found->second);
    if (tensor->elements() != 1) fail(rank, key, "expected one number");
    const double count = tensor->numbers()[0];
    return count == std::floor(count) && std::abs(count) < 0x1p53 ? Value(static_cast<std::int64_t>(count))
                                                                  : Value(count);
  }

  void cut_state(std::size_t index) {
    const std::string branch = fmt::format("state/{}", index);
    std::set<std::string> names;
    for (const RankTree& rank : ranks_) {
      for (const auto& [name, leaf] : subtree(rank.tree, branch)) names.insert(name);
    }
    for (const std::string& name : names) {
      const std::string key = join_key(branch, name);
      const auto by_parameter = [&](const std::string& parameter) {
        return fmt::format("state/{}/{}", parameter, name);
      };
      const auto fits = [&](const RankTree& rank) { return is_cut_like_the_weights(rank, index, key); };
      const auto misfit = std::ranges::find_if_not(ranks_, fits);
      if (name == "step") {
        const Value step = count_in(ranks_[0], key);
        for (RankTree& rank : ranks_) {
          if (const Value own = count_in(rank, key); own != step)
            fail(rank, key, fmt::format("is {}, but the first rank's is {}", own.show(), step.show()));
          rank.tree.erase(key);
        }
        for (const auto& [parameter, offset] : flats_[index].offsets)
          result_.optimizer.emplace(by_parameter(parameter->name), step);
      } else if (misfit == ranks_.end() && name.find('/') == std::string::npos) {
        cut(index, key, by_parameter, result_.optimizer);
      } else if (name == "exp_avg" || name == "exp_avg_sq") {
        fail(*misfit, key, "is not as long as the weights");
      }
    }
  }

  void name_the_groups_parameters() {
    for (int group = 0;; ++group) {
      const std::string key = fmt::format("param_groups/{}/params", group);
      const Tree indices = subtree(ranks_[0].tree, key);
      if (indices.empty()) return;
      std::set<std::string> names;
      for (const auto& [position, leaf] : indices) {
        const auto index = integer_at(indices, position);
        if (!index) continue;
        if (*index < 0 || *index >= std::ssize(flats_))
          fail(ranks_[0], key, "names a group that has no weights");
        for (const auto& [parameter, offset] : flats_[*index].offsets) names.insert(parameter->name);
      }
      for (RankTree& rank : ranks_) take_branch(rank.tree, key);
      add_distinct_values(result_.optimizer, key, Value::list_of(names));
    }
  }

  void add_the_rest() {
    static const Words kLayout{
        "zero_stage",           "partition_count", "group_paddings",           "param_alignment_paddings",
        "param_slice_mappings", "ds_version",      "universal_checkpoint_info"};
    bool has_uncut_state = false;
    for (RankTree& rank : ranks_) {
      for (const std::string& key : kLayout) take_branch(rank.tree, key);
      for (auto& [key, leaf] : take_branch(rank.tree, "state")) {
        if (is_digits(key) && show(leaf) == "{}") continue;
        add_distinct(rank.tree, join_key("flat_state", key), std::move(leaf));
        has_uncut_state = true;
      }
    }
    if (has_uncut_state)
      result_.notes.emplace_back(
          "optimizer/flat_state has no value for each weight, so it stays as the ranks saved it");
    for (auto& [key, leaf] : merged_ranks(std::move(ranks_)))
      add_distinct(result_.optimizer, key, std::move(leaf));
  }

  std::vector<RankTree> ranks_;
  const Groups& groups_;
  std::int64_t count_;
  std::string master_;
  std::vector<Flat> flats_;
  Unpartitioned result_;
};

}  // namespace

Unpartitioned unpartitioned(std::vector<RankTree> ranks, const Groups& groups) {
  return Cutter(std::move(ranks), groups).run();
}

Tensor gathered(const std::vector<RankTree>& ranks, const std::string& key, const Shape& shape) {
  const std::int64_t stretch = rounded_up(length_of(shape), std::ssize(ranks));
  for (const RankTree& rank : ranks) {
    if (vector_at(rank, key).shape[0] != stretch)
      fail(rank, key, fmt::format("is not one rank's part of {}", show_shape(shape)));
  }
  Tensor tensor = reshaped(concatenated(ranks, key, Shape(ranks.size(), stretch)), shape);
  tensor.storage.id = Storage::new_id();
  return tensor;
}

}  // namespace ckptcheck::zero
