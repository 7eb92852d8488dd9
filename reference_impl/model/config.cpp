#include "reference_impl/model/config.h"

#include "reference_impl/model/rope.h"

namespace ckptcheck::reference {
namespace {

// transformers writes null for what is unset.
std::optional<Node> find_set(const Node& json, std::string_view key) {
  const auto node = json.find(key);
  return node && !node->value().is_null() ? node : std::nullopt;
}

// Version 5 of transformers has rope_parameters; earlier ones have rope_theta and rope_scaling.
Value read_rope(const Node& json) {
  auto given = find_set(json, "rope_parameters");
  if (!given) given = find_set(json, "rope_scaling");
  const auto theta = find_set(json, "rope_theta");
  Value rope = Value::Table{{"rope_type", "default"}, {"rope_theta", theta ? theta->number() : 10000.0}};
  if (given) {
    for (const Node& field : given->fields())
      rope[field.key() == "type" ? "rope_type" : field.key()] = field.value();
  }
  rope_frequencies(Node(rope, json.place().file), 2);
  return rope;
}

}  // namespace

void ModelConfig::validate() const {
  if (heads % kv_heads != 0)
    throw Error("{} heads cannot be shared among {} key-value heads", heads, kv_heads);
  if (head_width == 0 && width % heads != 0)
    throw Error("a width of {} does not split into {} heads", width, heads);
  if (head_size() % 2 != 0) throw Error("RoPE turns pairs, so a head cannot be {} wide", head_size());
  if (std::int64_t{heads} * head_size() > kLargestSize)
    throw Error("{} heads of {} are too wide", heads, head_size());
}

ModelConfig read_config(const Node& json) {
  json.at("model_type").one_of({"llama"});
  if (const auto activation = find_set(json, "hidden_act")) activation->one_of({"silu"});
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (const auto bias = find_set(json, key); bias && bias->boolean())
      bias->fail("the reference has no biases");
  }
  const auto size = [](const Node& node) { return static_cast<int>(node.integer(1, kLargestSize)); };
  const auto size_or = [&](std::string_view key, int otherwise) {
    const auto node = find_set(json, key);
    return node ? size(*node) : otherwise;
  };
  ModelConfig config;
  config.vocab = size(json.at("vocab_size"));
  config.width = size(json.at("hidden_size"));
  config.mlp = size(json.at("intermediate_size"));
  config.layers = size(json.at("num_hidden_layers"));
  config.heads = size(json.at("num_attention_heads"));
  config.kv_heads = size_or("num_key_value_heads", config.heads);
  config.head_width = size_or("head_dim", 0);
  config.tasks = size_or("num_task_heads", 1);
  config.tied = json.flag_at("tie_word_embeddings");
  config.running_mean = json.flag_at("running_mean");
  if (const auto node = find_set(json, "pad_token_id")) {
    const auto token = static_cast<int>(node->integer(-config.vocab, config.vocab - 1));
    config.padding = token < 0 ? token + config.vocab : token;
  }
  if (const auto node = find_set(json, "rms_norm_eps")) config.norm_epsilon = node->number(0, 1);
  if (const auto node = find_set(json, "initializer_range")) config.init_deviation = node->number(0, 1000);
  config.rope = read_rope(json);
  try {
    config.validate();
  } catch (const Error& error) {
    json.fail(error.what());
  }
  const Value ours = to_value(config);
  for (const Node& field : json.fields()) {
    const bool replaced = ours.find(field.key()) != nullptr || field.key() == "torch_dtype" ||
                          field.key() == "rope_scaling" || field.key() == "num_task_heads" ||
                          field.key() == "running_mean";
    if (!replaced) config.other[field.key()] = field.value();
  }
  return config;
}

Value to_value(const ModelConfig& config) {
  Value json = Value::Table{
      {"architectures", Value::List{"LlamaForCausalLM"}},
      {"model_type", "llama"},
      {"dtype", "float32"},
      {"vocab_size", config.vocab},
      {"hidden_size", config.width},
      {"intermediate_size", config.mlp},
      {"num_hidden_layers", config.layers},
      {"num_attention_heads", config.heads},
      {"num_key_value_heads", config.kv_heads},
      {"head_dim", config.head_size()},
      {"hidden_act", "silu"},
      {"attention_bias", false},
      {"mlp_bias", false},
      {"tie_word_embeddings", config.tied},
      {"pad_token_id", config.padding >= 0 ? Value(config.padding) : Value()},
      {"rms_norm_eps", config.norm_epsilon},
      {"initializer_range", config.init_deviation},
      {"rope_parameters", config.rope},
      {"rope_theta", *config.rope.find("rope_theta")},
  };
  if (*config.rope.find("rope_type") != Value("default")) json["rope_scaling"] = config.rope;
  if (config.tasks > 1) json["num_task_heads"] = config.tasks;
  if (config.running_mean) json["running_mean"] = true;
  for (const Field& field : *config.other.as<Value::Table>()) json[field.key] = field.value;
  return json;
}

}  // namespace ckptcheck::reference
