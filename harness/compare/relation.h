#pragma once

#include <optional>
#include <string>

#include "harness/tree/tensor.h"

namespace ckptcheck {

// A likely cause of some differences. It never excuses them.
struct Explanation {
  std::string code;  // stable, for programs
  std::string text;
  Words keys;
};

// What was done to `expected` to give exactly `actual`: transposed, reshaped, rounded, widened or zeroed.
std::optional<Explanation> relation_of(const Tensor& actual, const Tensor& expected);

}  // namespace ckptcheck
