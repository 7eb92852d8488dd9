#include <algorithm>

#include "harness/formats/pickle/subclasses.h"
#include "harness/formats/ranks/placement.h"

namespace ckptcheck::pickle {
namespace {

Part shard_entry(std::string_view under, const std::string& text) {
  return {join_key(under, kShardEntry), Leaf(Value(text))};
}

std::int64_t product_of(const Object& sizes) {
  if (sizes.kind == Object::Kind::kScalar) return sizes.integer();
  const Tensor box{DType::kU8, sizes.shape()};
  if (!checked_byte_size(box.dtype, box.shape)) throw Malformed("expected the size of a mesh");
  return static_cast<std::int64_t>(box.elements());
}

// A mesh was a tensor of ranks before PyTorch 2.10, and has been a layout since.
Shape mesh_shape(const Wrapper& wrapper, const Object& mesh) {
  if (const Object* ranks = mesh.find("mesh")) return wrapper.tensor_of(*ranks).shape;
  const Object& layout = mesh.field("_layout");
  const Object* axes = layout.find("axes");
  const Object& dims = axes != nullptr ? *axes : layout.field("shape");
  if (dims.kind == Object::Kind::kScalar) return {dims.integer()};
  if (dims.items.size() > kHighestRank) throw Malformed("expected the size of a mesh");
  Shape sizes;
  for (const Object* dim : dims.items)
    sizes.push_back(product_of(axes != nullptr ? dim->field("shape") : *dim));
  return sizes;
}

// The mesh's dimensions cut a tensor from left to right, unless `shard_order` says otherwise.
Shape order_of_cuts(const Object& spec, std::size_t count) {
  Shape order;
  const Object* stated = spec.find("shard_order");
  const auto is_strided = [](const Object* each) { return each->name().ends_with("._StridedShard"); };
  if (stated != nullptr && stated->items.size() <= kHighestRank &&
      std::ranges::none_of(spec.field("placements").items, is_strided)) {
    for (const Object* entry : stated->items)
      std::ranges::copy(entry->argument(1).shape(), back_inserter(order));
  }
  for (std::int64_t dim = 0; dim < static_cast<std::int64_t>(count); ++dim) {
    if (std::ranges::find(order, dim) == order.end()) order.push_back(dim);
  }
  if (order.size() != count) throw Malformed("expected an order of the mesh's dimensions");
  return order;
}

Parts dtensor_parts(const Wrapper& wrapper) {
  const Object holder{.state = wrapper.state};
  const Object& local = holder.field("_local_tensor");
  const Object& spec = holder.field("_spec");
  const Object& placements = spec.field("placements");
  const Shape sizes = mesh_shape(wrapper, spec.field("mesh"));
  const Shape position = spec.field("mesh").field("_coordinate_on_dim").shape();
  if (position.size() != sizes.size() || placements.items.size() != sizes.size())
    throw Malformed("expected a placement for each dimension of the mesh");

  std::vector<MeshCut> cuts;
  Words described;
  bool is_partial = false;
  for (const std::int64_t dim : order_of_cuts(spec, sizes.size())) {
    const Object& placement = placements.at(dim);
    const std::string_view kind = placement.name().substr(placement.name().rfind('.') + 1);
    std::string how;
    if (kind == "Shard" || kind == "_StridedShard") {
      const Object* factor = placement.find("split_factor");
      cuts.push_back({sizes[dim], position[dim], placement.field("dim").integer(),
                      factor != nullptr ? factor->integer() : 1});
      how = fmt::format("dimension {}, split factor {}", cuts.back().dim, cuts.back().split_factor);
    } else if (kind == "Partial") {
      how = "partial " + placement.field("reduce_op").string();
      is_partial = is_partial || sizes[dim] > 1;
    } else if (kind != "Replicate") {
      throw Malformed("expected a placement that we know");
    }
    if (!how.empty()) described.push_back(fmt::format("{}: rank {} of {}", how, position[dim], sizes[dim]));
  }

  Parts parts{{"", &local}};
  const Shape& whole = wrapper.logical.shape;
  const Tensor held = local.calls("torch._tensor._rebuild_from_type_v2") ? wrapper.wrapper_of(local).logical
                                                                         : wrapper.tensor_of(local);
  if (held.dtype != wrapper.logical.dtype) throw Malformed("expected a local tensor of the same type");
  const auto place = place_after(whole, cuts);
  const bool is_empty = place && held.elements() == 0 && Tensor{held.dtype, place->size}.elements() == 0;
  if (is_partial || !place || (place->size != held.shape && !is_empty)) {
    parts.push_back(
        shard_entry("", fmt::format("a part of {} ({})", show_shape(whole), join(described, "; "))));
  } else if (place->size != whole) {
    parts.push_back(shard_entry("", place->text()));
  }
  // What the user set on it lies in its __dict__, and the rest in its slots.
  for (const Object* table :
       wrapper.state->items.empty() ? std::vector{wrapper.state} : wrapper.state->items) {
    for (const auto& [name, value] : table->entries) {
      if (value != &local && value != &spec) parts.push_back({name->string(), value});
    }
  }
  return parts;
}

Parts sharded_tensor_parts(const Wrapper& wrapper) {
  const Object& shards = wrapper.state->at(0);
  const Shape& whole = wrapper.logical.shape;
  if (shards.kind != Object::Kind::kList) throw Malformed("expected a list of shards");
  if (shards.items.empty()) {
    const Shape zeros(whole.size(), 0);
    return {{"", Leaf(Tensor::zeros(wrapper.logical.dtype, {0}))},
            shard_entry("", ShardPlace{zeros, zeros, whole}.text())};
  }
  Parts parts;
  std::size_t index = 0;
  for (const Object* shard : shards.items) {
    const Object& tensor = shard->field("tensor");
    const ShardPlace place{shard->field("metadata").field("shard_offsets").shape(),
                           wrapper.tensor_of(tensor).shape, whole};
    if (place.start.size() != whole.size() || place.size.size() != whole.size() ||
        !checked_byte_size(DType::kC128, place.start))
      throw Malformed("expected a shard of the tensor");
    const std::string name = shards.items.size() > 1 ? join_key(kShardsEntry, std::to_string(index++)) : "";
    parts.push_back({name, &tensor});
    if (place.size != whole || !name.empty()) parts.push_back(shard_entry(name, place.text()));
  }
  return parts;
}

}  // namespace

std::optional<Parts> distributed_parts(const Wrapper& wrapper) {
  if (!wrapper.type.starts_with("torch.distributed.")) return std::nullopt;
  if (wrapper.class_name() == "DTensor") return dtensor_parts(wrapper);
  if (wrapper.class_name() == "ShardedTensor") return sharded_tensor_parts(wrapper);
  return std::nullopt;
}

}  // namespace ckptcheck::pickle
