#include "harness/adapter/update.h"

#include <array>

#include "harness/tree/layout.h"

namespace ckptcheck::peft {
namespace {

Tensor as_matrix(const Tensor& tensor) {
  return reshaped(tensor, {tensor.shape[0], static_cast<std::int64_t>(tensor.elements()) / tensor.shape[0]});
}

// What the layers under a module show: a bias is as long as the outputs.
std::optional<bool> orientation_under(const std::string& module, const Tree& base) {
  for (auto at = base.lower_bound(module); at != base.end() && at->first.starts_with(module); ++at) {
    const Shape& shape = std::get<Tensor>(at->second).shape;
    if (!at->first.ends_with(".weight") || shape.size() != 2 || shape[0] == shape[1]) continue;
    if (const Tensor* bias = find_tensor(base, at->first.substr(0, at->first.rfind('.')) + ".bias"))
      return bias->shape == Shape{shape[1]};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Update> weight_update(const Layer& layer, const Shape& weight, bool is_transposed) {
  Shape shape = layer.a.shape;
  shape[0] = layer.b.shape[0];
  if (is_transposed) std::swap(shape[0], shape[1]);
  if (shape != weight) return std::nullopt;
  return Update{.layer = layer.name,
                .left = is_transposed ? transposed(layer.a, 0, 1) : as_matrix(layer.b),
                .right = is_transposed ? transposed(layer.b, 0, 1) : as_matrix(layer.a),
                .scale = layer.scale,
                .magnitude = layer.magnitude,
                .is_transposed = is_transposed,
                .is_embedding = layer.is_embedding};
}

Update bias_update(const Layer& layer) {
  return {.layer = layer.name,
          .left = as_matrix(*layer.bias),
          .right = Tensor::from_floats({1, 1}, std::array{1.0F}),
          .scale = layer.scale};
}

bool is_stored_transposed(const Layer& layer, const Shape& weight, const Tree& base, bool fan_in_fan_out) {
  if (layer.is_embedding) return true;
  if (weight.size() != 2 || layer.a.shape.size() != 2) return false;
  if (weight[0] != weight[1]) return weight[0] != layer.b.shape[0];
  // A Conv1D always has a bias.
  if (find_tensor(base, layer.name + ".bias") == nullptr) return false;
  for (auto dot = layer.name.rfind('.'); dot != std::string::npos && dot > 0;
       dot = layer.name.rfind('.', dot - 1)) {
    if (const auto shown = orientation_under(layer.name.substr(0, dot + 1), base)) return *shown;
  }
  return fan_in_fan_out;
}

}  // namespace ckptcheck::peft
