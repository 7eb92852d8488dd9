#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Something that Python would restore differently from two pickles, although their keys and leaves agree.
struct TypeChange {
  std::string owner;  // the key of a leaf or a container
  std::string key;    // of the entry that describes it, such as OWNER/__type__
  std::string a, b;
};

// Only what lies in a pickle on both sides is compared, since no other format could have kept it. With
// `any_dtype`, floats of all widths are of one type.
std::vector<TypeChange> type_changes(const Checkpoint& a, const Checkpoint& b, bool any_dtype);

}  // namespace ckptcheck
