#pragma once

#include "harness/adapter/adapter.h"

namespace ckptcheck::peft {

// What a LoRA layer adds to a tensor, seen as a matrix in the order in which it is stored: scale * left
// right.
struct Update {
  std::string layer;
  Tensor left, right;
  double scale = 1;
  double scale_error = 0;           // relative; not 0 only for a scale that was estimated
  std::optional<Tensor> magnitude;  // DoRA's, with a number for each output
  bool is_transposed = false;       // the outputs are the columns, as in an embedding or GPT-2's Conv1D
  bool is_embedding = false;
};

// Empty if the layer does not fit a weight of that shape.
std::optional<Update> weight_update(const Layer& layer, const Shape& weight, bool is_transposed);

// Requires that the layer has a bias.
Update bias_update(const Layer& layer);

// Whether the layer's weight is stored as inputs by outputs. PEFT goes by the class of each layer and
// overrides `fan_in_fan_out`, so that setting counts only where the base's tensors do not show the class.
bool is_stored_transposed(const Layer& layer, const Shape& weight, const Tree& base, bool fan_in_fan_out);

}  // namespace ckptcheck::peft
