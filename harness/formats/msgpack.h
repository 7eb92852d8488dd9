#pragma once

#include "harness/formats/checkpoint.h"

// MessagePack, with the extensions that flax.serialization writes.
namespace ckptcheck {

// Whether the first values of a file lead up to one of Flax's arrays.
bool looks_like_flax(std::string_view start);

// Whether it starts with a map whose first key is a string, as other data may by chance.
bool looks_like_msgpack(std::string_view start);

// Several values in a row, with no array in the first, are a log and stay bytes.
Checkpoint read_msgpack(const Region& file);

}  // namespace ckptcheck
