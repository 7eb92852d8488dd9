#pragma once

#include "harness/tree/finding.h"
#include "harness/tree/tree.h"

// What Optax, Flax, Orbax and Keras call the parts of the state. Each result is empty for other keys.
namespace ckptcheck {

std::optional<Component> component_of_jax_key(std::string_view key);

// For what only the array shows. `guess` is from its key alone.
std::optional<Component> component_of_jax_array(std::string_view key, const Tensor& array, Component guess);

// The start of a key, up to the name of the Optax state that it lies in: state/opt_state.
std::string_view optax_state_of(std::string_view key);

// Flax nnx keeps each variable's array under KEY/value.
std::string_view without_nnx_value(std::string_view key);

// Orbax keeps a JSON item in the file ITEM/metadata, whatever it holds. This gives ITEM/KEY.
std::optional<std::string> without_json_item_file(std::string_view key);

}  // namespace ckptcheck
