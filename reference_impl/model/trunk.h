#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "reference_impl/model/parameter.h"
#include "reference_impl/model/pass.h"

namespace ckptcheck::reference {

// A Llama decoder up to its final norm: the part that all tasks share.
class Trunk {
 public:
  Trunk(Backend& backend, ModelConfig config, Initializer& initializer);

  Backend& backend() const { return backend_; }
  const ModelConfig& config() const { return config_; }
  const std::shared_ptr<Parameter>& embedding() const { return embedding_; }
  Parameters parameters() const;

  // The memory for batches of this shape, which stays in place as long as the trunk lives.
  const Pass& pass_for(const Batch& batch);

  // From pass.inputs to pass.normed.
  void forward(const Pass& pass, float dropout) const;
  // From pass.d_normed. It adds to the embedding's gradient, which a tied head shares, and sets the others.
  void backward(const Pass& pass, float dropout) const;
  // Moves the running mean, if there is one, a tenth of the way to this batch's.
  void track_mean(const Pass& pass) const;

  // out = in * weight^T, for every token.
  void linear(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& out) const;
  // Sets the weight's gradient, and sets d_in or adds to it.
  void linear_backward(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& d_out,
                       const Floats& d_in, bool add = false) const;

 private:
  struct Layer {
    std::shared_ptr<Parameter> attention_norm, query, key, value, output, mlp_norm, gate, up, down;
  };

  void attention(const Pass& pass, const Layer& layer, const Pass::Layer& kept) const;
  void attention_backward(const Pass& pass, const Layer& layer, const Pass::Layer& kept,
                          const Floats& d_out) const;
  void mlp(const Pass& pass, const Layer& layer, const Pass::Layer& kept) const;
  void mlp_backward(const Pass& pass, const Layer& layer, const Pass::Layer& kept, const Floats& d_out) const;
  void norm(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& rms,
            const Floats& out) const;
  void norm_backward(const Pass& pass, const Floats& in, const Parameter& weight, const Floats& rms) const;
  void drop(const Pass& pass, const Floats& in, const Floats& out, float probability, std::size_t site) const;

  Backend& backend_;
  ModelConfig config_;
  std::shared_ptr<Parameter> embedding_;
  std::vector<Layer> layers_;
  std::shared_ptr<Parameter> final_norm_;
  std::shared_ptr<Parameter> running_mean_;  // null unless the config asks for it
  std::map<std::pair<int, int>, Pass> passes_;
};

}  // namespace ckptcheck::reference
