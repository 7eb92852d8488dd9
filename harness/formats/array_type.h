#pragma once

#include "harness/tree/tree.h"

namespace ckptcheck {

// The type of an array's elements, as NumPy and the formats around it name it.
struct ArrayType {
  DType dtype = DType::kU8;
  bool is_big_endian = false;
  std::string foreign;  // its name, if it is none of ours. The array is then read as bytes

  // From a name such as "float32" or "bfloat16", or a code such as "<f4".
  static ArrayType named(std::string_view name);

  // The elements in `stored`, with their bytes in our order.
  ByteReader little_endian(ByteReader stored) const;
};

// Adds the array, and for a foreign type its name as KEY/__dtype__.
void add_array(Tree& tree, const std::string& key, const ArrayType& type, Tensor array);

// The number in a tensor that has no dimension. Any other tensor, and a complex one, stays as it is.
Leaf as_scalar(Tensor tensor);

}  // namespace ckptcheck
