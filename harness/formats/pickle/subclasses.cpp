#include "harness/formats/pickle/subclasses.h"

#include <algorithm>

#include "harness/formats/pickle/torch.h"
#include "harness/formats/quantised.h"
#include "harness/tree/layout.h"

namespace ckptcheck::pickle {
namespace {

constexpr std::string_view kSubclass = "torch._tensor._rebuild_from_type_v2";

// A plain tensor, perhaps as a parameter.
Tensor plain_tensor(const Object& object, const Rebuilder& torch) {
  const Object& inner =
      object.name().starts_with("torch._utils._rebuild_parameter") ? object.argument(0) : object;
  const auto parts = inner.name().starts_with("torch._utils._rebuild_tensor") ? torch(inner) : std::nullopt;
  if (!parts) throw Malformed("expected a tensor");
  return std::get<Tensor>(std::get<Leaf>(parts->front().content));
}

Wrapper wrapper_in(const Object& call, const Rebuilder& torch) {
  if (!call.calls(kSubclass) || call.argument(0).name() != "torch._utils._rebuild_wrapper_subclass")
    throw Malformed("expected a subclass that wraps");
  const Object& arguments = call.argument(2);
  const auto dtype = torch_dtype(arguments.at(1).name());
  const Shape shape = arguments.at(2).shape();
  if (!dtype || is_packed(*dtype) || !checked_byte_size(*dtype, shape))
    throw Malformed("expected a type and a shape");
  return {.type = call.argument(1).name(),
          .logical = {*dtype, shape},
          .is_row_major = arguments.at(3).shape() == row_major_strides(shape),
          .state = &call.argument(3),
          .tensor_of = [&torch](const Object& each) { return plain_tensor(each, torch); },
          .wrapper_of = [&torch](const Object& each) { return wrapper_in(each, torch); }};
}

// What we cannot make sense of is listed as it is stored. If it is damaged, that listing says so.
template <typename Decode>
auto if_understood(const Decode& decode) -> decltype(decode()) {
  try {
    return decode();
  } catch (const Malformed&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Two quantised tensors are tied if all their parts are.
Storage storage_of(const Wrapper& wrapper) {
  Storage storage;
  for (const auto& [name, value] : wrapper.state->entries) {
    const auto part = if_understood([&, held = value] {
      return held->kind == Object::Kind::kCall ? std::optional(wrapper.tensor_of(*held)) : std::nullopt;
    });
    if (!part) continue;
    if (part->storage.id == 0) return {};
    if (storage.id == 0) storage.id = part->storage.id;
    storage.view.push_back(static_cast<std::int64_t>(part->storage.id));
    std::ranges::copy(part->storage.view, back_inserter(storage.view));
  }
  return storage;
}

std::optional<Parts> unwrapped(const Wrapper& wrapper) {
  const std::string_view attribute = plain_attribute(wrapper);
  if (attribute.empty()) return std::nullopt;
  const Object& values = wrapper.state->field(attribute);
  Tensor tensor = wrapper.tensor_of(values);
  if (tensor.show() != wrapper.logical.show()) return std::nullopt;
  Parts parts{{"", Leaf(std::move(tensor))}};
  for (const auto& [name, value] : wrapper.state->entries) {
    if (name->string() != attribute) parts.push_back({join_key(kStoredEntry, name->string()), value});
  }
  return parts;
}

}  // namespace

std::optional<Parts> parts_of_wrapper(const Object& call, const Rebuilder& torch) {
  const auto wrapper = if_understood([&] { return std::optional(wrapper_in(call, torch)); });
  if (!wrapper) return std::nullopt;
  if (auto parts = if_understood([&] { return distributed_parts(*wrapper); })) return parts;
  const std::string stored(kStoredEntry);
  Parts parts = if_understood([&] { return unwrapped(*wrapper); }).value_or(Parts{});
  if (parts.empty()) {
    auto values = if_understood([&] { return dequantised(*wrapper); });
    if (values) values->storage = storage_of(*wrapper);
    parts = {{"", values ? Leaf(std::move(*values)) : Leaf(Value(wrapper->logical.show()))},
             {stored, wrapper->state}};
    if (!values && !wrapper->is_row_major)
      parts.push_back({join_key(stored, "__strides__"), &call.argument(2).at(3)});
  }
  parts.push_back({join_key(stored, "__class__"), &call.argument(1)});
  return parts;
}

}  // namespace ckptcheck::pickle
