#include "harness/classify/roles.h"

#include <algorithm>

#include "harness/tree/text.h"

namespace ckptcheck {

Role role_of(std::string_view key) {
  // In the order of the enum.
  static const std::vector<Words> kNames{
      {"q", "wq", "q_proj", "attn_q", "to_q", "query"},
      {"k", "wk", "k_proj", "attn_k", "to_k", "key"},
      {"v", "wv", "v_proj", "attn_v", "to_v", "value"},
      {"gate", "w1", "gate_proj", "ffn_gate"},
      {"up", "w3", "up_proj", "ffn_up"},
      {"down", "w2", "down_proj", "ffn_down"},
      {"o", "wo", "o_proj", "out_proj", "attn_output"},
      {"embed", "wte", "embed_tokens", "tok_embeddings", "token_embd", "word_embeddings", "embed_in"},
      {"head", "lm_head", "output", "embed_out"},
      {"ln_1", "input_layernorm", "attention_norm", "attn_norm"},
      {"ln_2", "post_attention_layernorm", "ffn_norm"},
      {"ln_f", "norm", "output_norm", "final_layer_norm"}};
  const auto parts = split_after(key, "./");
  if (parts.empty()) return Role::kUnknown;
  const std::string_view layer = parts[std::max<std::size_t>(parts.size(), 2) - 2];
  const auto names_it = [&](const Words& names) {
    return contains(names, layer.substr(0, layer.find_first_of("./")));
  };
  return static_cast<Role>(std::find_if(kNames.begin(), kNames.end(), names_it) - kNames.begin());
}

}  // namespace ckptcheck
