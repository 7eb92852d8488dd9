#pragma once

#include "harness/formats/ranks/merge.h"

// ZeRO keeps the fp32 weights and the optimizer's state of a group of parameters as flat vectors. Stages 1
// and 2 join the parameters and give each rank a stretch of the result. Stage 3 gives each rank a stretch of
// each parameter.
namespace ckptcheck::zero {

struct Parameter {
  std::string name;
  Shape shape;
};
using Groups = std::vector<std::vector<Parameter>>;

struct Unpartitioned {
  Tree weights;    // by name
  Tree optimizer;  // state/NAME/..., param_groups/..., and whatever else it holds but its layout
  Words notes;
  bool is_stage_three = false;
};

// `ranks` are the `optimizer_state_dict` of each rank, in order. No tensor is read but the step counts.
// Throws an Error that names the file if they do not fit the parameters or each other.
Unpartitioned unpartitioned(std::vector<RankTree> ranks, const Groups& groups);

// A parameter of stage 3 from each rank's stretch of it, which lies under `key`.
Tensor gathered(const std::vector<RankTree>& ranks, const std::string& key, const Shape& shape);

}  // namespace ckptcheck::zero
