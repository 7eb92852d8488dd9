#pragma once

#include <cstdint>
#include <vector>

#include "reference_impl/backend/buffer.h"
#include "reference_impl/model/config.h"

namespace ckptcheck::reference {

struct Batch {
  int size = 0;
  int length = 0;
  std::vector<std::int32_t> inputs;  // [size, length]
  std::vector<std::int32_t> targets;
  std::vector<std::int64_t> samples = {};  // each row's index in the data set, if a loader made the batch
};

// All the memory of a forward and backward pass for batches of one shape, so that a pass allocates nothing.
struct Pass {
  Pass(Backend& backend, const ModelConfig& config, int batch_size, int batch_length);

  // Copies in what changes from step to step. The tokens must be in the vocabulary. `loss_factor` multiplies
  // the gradients, and not the loss that is reported.
  void stage(const Batch& batch, const RngState& state, float loss_factor = 1) const;

  // What a layer's forward pass keeps for its backward pass.
  struct Layer {
    Floats attention_in, attention_rms, queries, keys, values, probabilities, context, middle;
    Floats mlp_in, mlp_rms, gate, up, activated, out;
  };

  int size, length, rows;
  Shape logits_shape;

  Buffer<std::int32_t> inputs, targets;
  Buffer<RngState> rng;
  Floats target_weights;  // for the loss, and for its gradient
  Floats rotation, ones;

  Floats embedded;
  std::vector<Layer> layers;
  Floats normed, final_rms, logits, row_losses, loss;

  // Scratch, shared by the layers. `merged` and `split` hold one projection in each layout of the heads.
  Floats branch, merged, split, d_split;
  Floats d_logits, d_normed, d_stream, d_activated, d_gate, d_up, d_scores;
};

}  // namespace ckptcheck::reference
