#include "reference_impl/model/pass.h"

#include <algorithm>
#include <limits>

#include "reference_impl/model/rope.h"

namespace ckptcheck::reference {
namespace {

int checked_rows(const ModelConfig& config, int size, int length) {
  // Attention has a row for each head of each token, and BLAS counts rows in an int.
  if (std::int64_t{size} * length > std::numeric_limits<int>::max() / config.heads) {
    throw Error("a batch of {} x {} tokens is too large for {} heads", size, length, config.heads);
  }
  return size * length;
}

Floats per_token(Backend& backend, int rows, std::int64_t columns) { return {backend, rows * columns}; }

}  // namespace

Pass::Pass(Backend& backend, const ModelConfig& config, int batch_size, int batch_length)
    : size(batch_size),
      length(batch_length),
      rows(checked_rows(config, size, length)),
      logits_shape{size, length, config.vocab},
      inputs(backend, rows),
      targets(backend, rows),
      rng(backend, 1),
      target_weights(backend, 2),
      rotation(backend,
               rope_table(rope_frequencies(Node(config.rope, "config.json"), config.head_size()), length)),
      ones(backend, std::vector(rows, 1.0F)),
      embedded(per_token(backend, rows, config.width)),
      normed(backend, embedded.count()),
      final_rms(backend, rows),
      logits(per_token(backend, rows, config.vocab)),
      row_losses(backend, rows),
      loss(backend, 1),
      branch(backend, embedded.count()),
      merged(per_token(backend, rows, std::int64_t{config.heads} * config.head_size())),
      split(backend, merged.count()),
      d_split(backend, merged.count()),
      d_logits(backend, logits.count()),
      d_normed(backend, embedded.count()),
      d_stream(backend, embedded.count()),
      d_activated(per_token(backend, rows, config.mlp)),
      d_gate(backend, d_activated.count()),
      d_up(backend, d_activated.count()),
      d_scores(per_token(backend, rows, std::int64_t{config.heads} * length)) {
  const auto like = [&](const Floats& other) { return Floats(backend, other.count()); };
  const std::int64_t kv_width = std::int64_t{config.kv_heads} * config.head_size();
  for (int i = 0; i < config.layers; ++i) {
    layers.push_back({.attention_in = like(embedded),
                      .attention_rms = like(final_rms),
                      .queries = like(split),
                      .keys = per_token(backend, rows, kv_width),
                      .values = per_token(backend, rows, kv_width),
                      .probabilities = like(d_scores),
                      .context = like(merged),
                      .middle = like(embedded),
                      .mlp_in = like(embedded),
                      .mlp_rms = like(final_rms),
                      .gate = like(d_gate),
                      .up = like(d_up),
                      .activated = like(d_activated),
                      .out = like(embedded)});
  }
}

void Pass::stage(const Batch& batch, const RngState& state, float loss_factor) const {
  inputs.write(batch.inputs);
  targets.write(batch.targets);
  rng.write({&state, 1});
  const auto counted_targets = rows - std::count(batch.targets.begin(), batch.targets.end(), kIgnoredTarget);
  const float weight = 1.0F / static_cast<float>(counted_targets);
  target_weights.write(std::vector{weight, weight * loss_factor});
}

}  // namespace ckptcheck::reference
