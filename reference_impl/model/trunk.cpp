#include "reference_impl/model/trunk.h"

#include <cmath>

namespace ckptcheck::reference {
namespace {

// With heads split as [batch, heads, length, width], the queries that share a key-value head lie together. So
// grouped-query attention is one product for each key-value head, with nothing repeated.
struct Attention {
  Attention(const ModelConfig& config, const Pass& pass)
      : width(config.head_size()),
        groups(pass.size * config.kv_heads),
        queries(config.heads / config.kv_heads * pass.length),
        keys(pass.length),
        scale(1 / std::sqrt(static_cast<float>(width))),
        query_shape{pass.size, pass.length, config.heads, width},
        key_shape{pass.size, pass.length, config.kv_heads, width} {}

  // [queries, keys] from [queries, width] and [keys, width].
  Gemm pair_up(const Floats& by_query, const Floats& by_key, const Floats& out, float alpha = 1) const {
    return {by_query.get(), by_key.get(), out.get(), queries, keys, width, false, true, alpha, 0, groups};
  }
  // [queries, width] from [queries, keys] and [keys, width].
  Gemm sum_over_keys(const Floats& pairs, const Floats& by_key, const Floats& out, float alpha = 1) const {
    return {pairs.get(), by_key.get(), out.get(), queries, width, keys, false, false, alpha, 0, groups};
  }
  // [keys, width] from [queries, keys] and [queries, width].
  Gemm sum_over_queries(const Floats& pairs, const Floats& by_query, const Floats& out,
                        float alpha = 1) const {
    return {pairs.get(), by_query.get(), out.get(), keys, width, queries, true, false, alpha, 0, groups};
  }

  int width, groups, queries, keys;
  float scale;
  HeadShape query_shape, key_shape;
};

}  // namespace

Trunk::Trunk(Backend& backend, ModelConfig config, Initializer& initializer)
    : backend_(backend), config_(std::move(config)) {
  config_.validate();
  const int width = config_.width;
  const int query_width = config_.heads * config_.head_size();
  const int key_width = config_.kv_heads * config_.head_size();
  embedding_ = initializer.matrix(config_.vocab, width);
  for (int i = 0; i < config_.layers; ++i) {
    layers_.push_back({.attention_norm = initializer.ones(width),
                       .query = initializer.matrix(query_width, width),
                       .key = initializer.matrix(key_width, width),
                       .value = initializer.matrix(key_width, width),
                       .output = initializer.matrix(width, query_width),
                       .mlp_norm = initializer.ones(width),
                       .gate = initializer.matrix(config_.mlp, width),
                       .up = initializer.matrix(config_.mlp, width),
                       .down = initializer.matrix(width, config_.mlp)});
  }
  final_norm_ = initializer.ones(width);
  if (config_.running_mean) running_mean_ = initializer.buffer(width);
}

Parameters Trunk::parameters() const {
  Parameters all{{"model.embed_tokens.weight", embedding_}};
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    for (const auto& [name, parameter] : Parameters{{"input_layernorm", layer.attention_norm},
                                                    {"self_attn.q_proj", layer.query},
                                                    {"self_attn.k_proj", layer.key},
                                                    {"self_attn.v_proj", layer.value},
                                                    {"self_attn.o_proj", layer.output},
                                                    {"post_attention_layernorm", layer.mlp_norm},
                                                    {"mlp.gate_proj", layer.gate},
                                                    {"mlp.up_proj", layer.up},
                                                    {"mlp.down_proj", layer.down}}) {
      all.push_back({fmt::format("model.layers.{}.{}.weight", i, name), parameter});
    }
  }
  all.push_back({"model.norm.weight", final_norm_});
  if (running_mean_) all.push_back({"model.running_mean", running_mean_});
  return all;
}

const Pass& Trunk::pass_for(const Batch& batch) {
  return passes_.try_emplace({batch.size, batch.length}, backend_, config_, batch.size, batch.length)
      .first->second;
}

void Trunk::forward(const Pass& pass, float dropout) const {
  const std::int64_t count = pass.embedded.count();
  backend_.run(
      Embed{pass.inputs.get(), embedding_->value.get(), pass.embedded.get(), pass.rows, config_.width});
  drop(pass, pass.embedded, pass.embedded, dropout, 0);
  const Floats* stream = &pass.embedded;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    const Pass::Layer& kept = pass.layers[i];

    norm(pass, *stream, *layer.attention_norm, kept.attention_rms, kept.attention_in);
    attention(pass, layer, kept);
    drop(pass, pass.branch, pass.branch, dropout, 2 * i + 1);
    backend_.run(Add{stream->get(), pass.branch.get(), kept.middle.get(), count});

    norm(pass, kept.middle, *layer.mlp_norm, kept.mlp_rms, kept.mlp_in);
    mlp(pass, layer, kept);
    drop(pass, pass.branch, pass.branch, dropout, 2 * i + 2);
    backend_.run(Add{kept.middle.get(), pass.branch.get(), kept.out.get(), count});
    stream = &kept.out;
  }
  norm(pass, *stream, *final_norm_, pass.final_rms, pass.normed);
  if (!running_mean_) return;
  backend_.run(Gemm{.a = pass.ones.get(),
                    .b = running_mean_->value.get(),
                    .c = pass.normed.get(),
                    .m = pass.rows,
                    .n = config_.width,
                    .k = 1,
                    .alpha = -1,
                    .beta = 1});
}

// pass.normed is centred already, so its mean is the distance to go.
void Trunk::track_mean(const Pass& pass) const {
  if (!running_mean_) return;
  backend_.run(Gemm{.a = pass.ones.get(),
                    .b = pass.normed.get(),
                    .c = running_mean_->value.get(),
                    .m = 1,
                    .n = config_.width,
                    .k = pass.rows,
                    .alpha = 0.1F / static_cast<float>(pass.rows),
                    .beta = 1});
}

void Trunk::backward(const Pass& pass, float dropout) const {
  const auto d_branch = [&](std::size_t site) -> const Floats& {
    drop(pass, pass.d_stream, pass.branch, dropout, site);
    return dropout == 0 ? pass.d_stream : pass.branch;
  };
  backend_.run(Zero{pass.d_stream.get(), pass.d_stream.count()});
  norm_backward(pass, pass.layers.back().out, *final_norm_, pass.final_rms);
  for (std::size_t i = layers_.size(); i-- > 0;) {
    const Layer& layer = layers_[i];
    const Pass::Layer& kept = pass.layers[i];

    mlp_backward(pass, layer, kept, d_branch(2 * i + 2));
    norm_backward(pass, kept.middle, *layer.mlp_norm, kept.mlp_rms);

    attention_backward(pass, layer, kept, d_branch(2 * i + 1));
    norm_backward(pass, i == 0 ? pass.embedded : pass.layers[i - 1].out, *layer.attention_norm,
                  kept.attention_rms);
  }
  const Floats& d_embedded = d_branch(0);
  backend_.run(EmbedBackward{pass.inputs.get(), d_embedded.get(), embedding_->gradient.get(), pass.rows,
                             config_.width, config_.padding});
}

// From kept.attention_in to pass.branch.
void Trunk::attention(const Pass& pass, const Layer& layer, const Pass::Layer& kept) const {
  const Attention heads(config_, pass);
  const auto project = [&](const Parameter& weight, const Floats& out, const float* rotation,
                           HeadShape shape) {
    linear(pass, kept.attention_in, weight, pass.merged);
    backend_.run(SplitHeads{pass.merged.get(), out.get(), rotation, shape});
  };
  project(*layer.query, kept.queries, pass.rotation.get(), heads.query_shape);
  project(*layer.key, kept.keys, pass.rotation.get(), heads.key_shape);
  project(*layer.value, kept.values, nullptr, heads.key_shape);

  backend_.run(heads.pair_up(kept.queries, kept.keys, kept.probabilities, heads.scale));
  backend_.run(CausalSoftmax{kept.probabilities.get(), pass.rows * config_.heads, pass.length});
  backend_.run(heads.sum_over_keys(kept.probabilities, kept.values, pass.split));
  backend_.run(MergeHeads{pass.split.get(), kept.context.get(), nullptr, heads.query_shape});
  linear(pass, kept.context, *layer.output, pass.branch);
}

// From d_out to pass.d_normed.
void Trunk::attention_backward(const Pass& pass, const Layer& layer, const Pass::Layer& kept,
                               const Floats& d_out) const {
  const Attention heads(config_, pass);
  const auto project_back = [&](const Parameter& weight, const float* rotation, HeadShape shape, bool add) {
    backend_.run(MergeHeads{pass.d_split.get(), pass.merged.get(), rotation, shape});
    linear_backward(pass, kept.attention_in, weight, pass.merged, pass.d_normed, add);
  };
  linear_backward(pass, kept.context, *layer.output, d_out, pass.merged);
  backend_.run(SplitHeads{pass.merged.get(), pass.split.get(), nullptr, heads.query_shape});
  backend_.run(heads.pair_up(pass.split, kept.values, pass.d_scores));
  backend_.run(CausalSoftmaxBackward{kept.probabilities.get(), pass.d_scores.get(), pass.rows * config_.heads,
                                     pass.length});

  backend_.run(heads.sum_over_queries(kept.probabilities, pass.split, pass.d_split));
  project_back(*layer.value, nullptr, heads.key_shape, false);
  backend_.run(heads.sum_over_queries(pass.d_scores, kept.queries, pass.d_split, heads.scale));
  project_back(*layer.key, pass.rotation.get(), heads.key_shape, true);
  backend_.run(heads.sum_over_keys(pass.d_scores, kept.keys, pass.d_split, heads.scale));
  project_back(*layer.query, pass.rotation.get(), heads.query_shape, true);
}

// From kept.mlp_in to pass.branch.
void Trunk::mlp(const Pass& pass, const Layer& layer, const Pass::Layer& kept) const {
  linear(pass, kept.mlp_in, *layer.gate, kept.gate);
  linear(pass, kept.mlp_in, *layer.up, kept.up);
  backend_.run(SwiGlu{kept.gate.get(), kept.up.get(), kept.activated.get(), kept.gate.count()});
  linear(pass, kept.activated, *layer.down, pass.branch);
}

// From d_out to pass.d_normed.
void Trunk::mlp_backward(const Pass& pass, const Layer& layer, const Pass::Layer& kept,
                         const Floats& d_out) const {
  linear_backward(pass, kept.activated, *layer.down, d_out, pass.d_activated);
  backend_.run(SwiGluBackward{kept.gate.get(), kept.up.get(), pass.d_activated.get(), pass.d_gate.get(),
                              pass.d_up.get(), kept.gate.count()});
  linear_backward(pass, kept.mlp_in, *layer.gate, pass.d_gate, pass.d_normed);
  linear_backward(pass, kept.mlp_in, *layer.up, pass.d_up, pass.d_normed, true);
}

void Trunk::linear(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& out) const {
  const auto outputs = static_cast<int>(weight.shape[0]);
  const auto inputs = static_cast<int>(weight.shape[1]);
  backend_.run(Gemm{in.get(), weight.value.get(), out.get(), pass.rows, outputs, inputs, false, true});
}

void Trunk::linear_backward(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& d_out,
                            const Floats& d_in, bool add) const {
  const auto outputs = static_cast<int>(weight.shape[0]);
  const auto inputs = static_cast<int>(weight.shape[1]);
  backend_.run(Gemm{d_out.get(), in.get(), weight.gradient.get(), outputs, inputs, pass.rows, true, false});
  backend_.run(Gemm{d_out.get(), weight.value.get(), d_in.get(), pass.rows, inputs, outputs, false, false, 1,
                    add ? 1.0F : 0.0F});
}

void Trunk::norm(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& rms,
                 const Floats& out) const {
  backend_.run(RmsNorm{in.get(), weight.value.get(), out.get(), rms.get(), pass.rows, config_.width,
                       static_cast<float>(config_.norm_epsilon)});
}

// From pass.d_normed, adding to pass.d_stream.
void Trunk::norm_backward(const Pass& pass, const Floats& in, const Parameter& weight,
                          const Floats& rms) const {
  backend_.run(RmsNormBackward{in.get(), weight.value.get(), rms.get(), pass.d_normed.get(),
                               pass.d_stream.get(), weight.gradient.get(), pass.rows, config_.width});
}

// With no dropout, `out` is not written.
void Trunk::drop(const Pass& pass, const Floats& in, const Floats& out, float probability,
                 std::size_t site) const {
  if (probability == 0) return;
  backend_.run(Dropout{in.get(), out.get(), in.count(), probability, static_cast<std::uint32_t>(site),
                       pass.rng.get()});
}

}  // namespace ckptcheck::reference
