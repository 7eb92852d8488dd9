#pragma once

#include "harness/tree/node.h"

namespace ckptcheck::reference {

// A Llama's architecture. The defaults are the small model that the cases train.
struct ModelConfig {
  int vocab = 256;
  int width = 32;
  int mlp = 56;
  int layers = 2;
  int heads = 4;
  int kv_heads = 2;
  int head_width = 0;  // 0 stands for width / heads
  bool tied = true;
  bool running_mean = false;  // whether the final hidden state is centred on a mean that training keeps
  int tasks = 1;              // output heads; only the first can be tied
  int padding = -1;           // the token whose embedding gets no gradient from look-ups
  double norm_epsilon = 1e-6;
  double init_deviation = 0.02;
  Value rope = Value::Table{{"rope_type", "default"}, {"rope_theta", 10000.0}};
  Value other = Value::Table{};  // fields of a config.json that do not affect training; they are written back

  int head_size() const { return head_width > 0 ? head_width : width / heads; }

  // Throws an Error unless the sizes fit together.
  void validate() const;
};

inline constexpr int kLargestSize = 1 << 24;

// Hugging Face's config.json. A variant that we would compute differently is refused.
ModelConfig read_config(const Node& json);
Value to_value(const ModelConfig& config);

}  // namespace ckptcheck::reference
