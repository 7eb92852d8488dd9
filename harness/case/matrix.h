#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/tree/node.h"

namespace ckptcheck {

inline constexpr std::size_t kMostVariants = 1000;

struct Variant {
  std::string suffix;  // "@cut=1,compile=true"; empty without a matrix
  Value document;
  Value::Table choice;  // the value of each axis
};

// Values that replace those of any axis of that name, as --cuts does for `cut`.
using Axes = std::map<std::string, std::vector<std::int64_t>>;

// One document for each combination of the file's [matrix]. A text that is exactly "{name}" takes the value
// with its type; elsewhere in a text or a key, the value is written out.
std::vector<Variant> expand_matrix(const Node& root, const Axes& axes = {});

// What follows a file's name in the name of the case with these values.
std::string suffix_of(const Value::Table& choice);

// A value as it goes into a command or a text: no quotes around text.
std::string plain_text(const Value& value);

}  // namespace ckptcheck
