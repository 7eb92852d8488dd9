#pragma once

#include "harness/formats/pickle/walk.h"

namespace ckptcheck::pickle {

// NumPy's arrays, scalars and dtypes. The pickle must outlive the rebuilder.
Rebuilder numpy_rebuilder(const Pickle& pickle);

// The type that an array-interface code such as "<f4" stands for, if we have it.
std::optional<DType> numpy_dtype(std::string_view code);

// An array whose elements fill `data`; `strides` count elements. If we have no such type (strings, dates,
// records), each element is a row of bytes, in a further dimension. Throws a Malformed if the size is wrong.
Tensor numpy_array(const Region& data, std::string_view code, Shape shape, Shape strides);

// The strides of an array in C's or in Fortran's order. Throws a Malformed if the shape is not a size.
Shape numpy_strides(const Shape& shape, bool fortran);

}  // namespace ckptcheck::pickle
