#pragma once

#include "harness/formats/pickle/walk.h"

// Tensor subclasses that only wrap: they have a type and a shape, and keep their elements in their
// attributes.
namespace ckptcheck::pickle {

struct Wrapper {
  std::string_view type;  // "module.Class"
  Tensor logical;         // its type and shape
  bool is_row_major = true;
  const Object* state = nullptr;

  // Each throws a Malformed unless it is given one.
  std::function<Tensor(const Object&)> tensor_of;
  std::function<Wrapper(const Object&)> wrapper_of;

  std::string_view class_name() const { return type.substr(type.rfind('.') + 1); }
};

// The parts of a call of `_rebuild_from_type_v2`, keyed as quantised.h says; nothing unless it makes such a
// subclass. `torch` knows plain tensors.
std::optional<Parts> parts_of_wrapper(const Object& call, const Rebuilder& torch);

// Of a DTensor or a ShardedTensor: this rank's elements, and their place unless they are the whole. Nothing
// for another class. Throws a Malformed if its state is not as we know it.
std::optional<Parts> distributed_parts(const Wrapper& wrapper);

// The attribute in which a class of torchao keeps its values as they are, or nothing.
std::string_view plain_attribute(const Wrapper& wrapper);

// What torchao's `dequantize` gives. Nothing for a class that we do not decode. Throws an Error or a
// Malformed if its attributes are not as we know them.
std::optional<Tensor> dequantised(const Wrapper& wrapper);

}  // namespace ckptcheck::pickle
