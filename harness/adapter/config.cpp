#include "harness/adapter/config.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "harness/formats/json.h"

namespace ckptcheck::peft {
namespace {

constexpr std::int64_t kHighestLoraRank = 1 << 20;

struct Refusal {
  const char* key;
  const char* what;
};

constexpr auto kRefused = std::to_array<Refusal>({
    {"alora_invocation_tokens", "Activated LoRA cannot be merged"},
    {"arrow_config", "Arrow's routing cannot be merged"},
    {"use_qalora", "QA-LoRA needs a quantised base, which is not supported"},
    {"layer_replication", "a model with replicated layers is not supported"},
    {"megatron_config", "Megatron's parallel layers are not supported"},
    {"target_parameters", "LoRA on parameters instead of modules is not supported"},
    {"trainable_token_indices", "trainable tokens are not supported"},
});

// Those of the second group do not change a merge.
Words known_keys() {
  Words keys{"peft_type",
             "r",
             "lora_alpha",
             "rank_pattern",
             "alpha_pattern",
             "use_rslora",
             "use_dora",
             "bias",
             "lora_bias",
             "fan_in_fan_out",
             "modules_to_save",
             "init_lora_weights",
             "target_modules",
             "exclude_modules",
             "layers_to_transform",
             "layers_pattern",
             "task_type",
             "base_model_name_or_path"};
  keys.insert(keys.end(), {"auto_mapping", "revision", "inference_mode", "peft_version", "lora_dropout",
                           "megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config",
                           "runtime_config", "ensure_weight_tying", "merge_weights"});
  for (const Refusal& each : kRefused) keys.emplace_back(each.key);
  return keys;
}

bool is_off(const Value& value) {
  return value.is_null() || value == Value(false) || value == Value(Value::List{}) ||
         value == Value(Value::Table{});
}

// PEFT writes null for a setting that was not given.
std::optional<Node> given(const Node& root, std::string_view key) {
  const auto node = root.find(key);
  return node && !node->value().is_null() ? node : std::nullopt;
}

void refuse_other_merges(const Node& root) {
  const Node type = root.at("peft_type");
  if (type.text() != "LORA")
    type.fail(fmt::format("{} is not supported; only \"LORA\" is, which includes rsLoRA and DoRA",
                          type.value().show()));
  for (const Refusal& each : kRefused) {
    if (const auto node = root.find(each.key); node && !is_off(node->value())) node->fail(each.what);
  }
  // Each release of PEFT adds settings, which are off unless they were asked for.
  const Words known = known_keys();
  for (const Node& field : root.fields()) {
    if (contains(known, field.key()) || is_off(field.value())) continue;
    const auto meant = nearest(field.key(), known);
    field.fail(meant ? fmt::format("unknown setting; did you mean \"{}\"?", *meant)
                     : "unknown setting, which may change the merge; remove it if it does not");
  }
  const auto init = given(root, "init_lora_weights");
  if (!init || init->value().as<bool>() != nullptr) return;
  std::string name = init->text();
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (name.starts_with("pissa") || name.starts_with("corda") || name == "olora" || name == "loftq") {
    init->fail(fmt::format(
        "{} changes the base's weights when the adapter is made, which is not supported. {}ive the changed "
        "base, "
        "and set this to true",
        init->value().show(),
        name == "loftq" ? "G" : "Save it as plain LoRA with path_initial_model_for_weight_conversion; or g"));
  }
  if (name != "gaussian") init->one_of({"gaussian", "eva", "orthogonal"});
}

// Null if it uses what only Python's expressions have, such as a lookahead.
std::shared_ptr<const RE2> compiled(const Node& node, const std::string& text) {
  auto expression = std::make_shared<const RE2>(text, RE2::Quiet);
  if (expression->ok()) return expression;
  if (expression->error_code() == RE2::ErrorBadPerlOp || expression->error_code() == RE2::ErrorBadEscape ||
      expression->error_code() == RE2::ErrorBadNamedCapture)
    return nullptr;
  node.fail("is not a regular expression: " + expression->error());
}

Patterned read_patterned(const Node& root, std::string_view key, std::string_view pattern_key, bool is_rank) {
  const auto number = [&](const Node& node) {
    if (is_rank && node.value().as<double>() != nullptr)
      node.fail("a rank is a whole number, with no decimal point");
    return is_rank ? static_cast<double>(node.integer(1, kHighestLoraRank)) : node.number(-1e30, 1e30);
  };
  Patterned setting;
  if (const auto node = root.find(key)) setting.plain = number(*node);
  const auto table = given(root, pattern_key);
  for (const Node& field : table ? table->fields() : std::vector<Node>{}) {
    if (compiled(field, field.key()) == nullptr)
      field.fail("lookarounds and backreferences are not supported; name the layers without them");
    const auto expression = compiled(field, fmt::format(R"((.*\.)?({}))", field.key()));
    setting.patterns.emplace_back(
        [expression](const std::string& module) { return RE2::FullMatch(module, *expression); },
        number(field));
  }
  return setting;
}

// A string is an expression for the whole name, and a list has the ends of names.
NameTest read_modules(const Node& node) {
  if (node.value().as<std::string>() == nullptr) {
    return [names = node.texts()](const std::string& module) {
      return std::ranges::any_of(
          names, [&](const std::string& name) { return ("." + module).ends_with("." + name); });
    };
  }
  const auto expression = node.text() == "all-linear" ? nullptr : compiled(node, node.text());
  if (expression == nullptr) return {};
  return [expression](const std::string& module) { return RE2::FullMatch(module, *expression); };
}

NameTest read_layers(const Node& root, const Node& layers) {
  std::vector<std::int64_t> indices;
  for (const Node& each : layers.value().as<Value::List>() != nullptr ? layers.items() : std::vector{layers})
    indices.push_back(each.integer());
  const auto pattern = given(root, "layers_pattern");
  Words names = pattern ? pattern->texts() : Words{};
  if (names.empty() || names == Words{""}) names = {"[^.]*"};
  std::vector<std::shared_ptr<const RE2>> expressions;
  for (const std::string& name : names) {
    expressions.push_back(compiled(pattern.value_or(layers), fmt::format(R"(^.*\.{}\.(\d+)\.)", name)));
    if (expressions.back() == nullptr) return {};
  }
  return [=](const std::string& module) {
    std::int64_t index = 0;
    for (const auto& expression : expressions) {
      if (RE2::PartialMatch(module, *expression, &index)) return std::ranges::count(indices, index) > 0;
    }
    return false;
  };
}

NameTest read_targets(const Node& root) {
  const auto modules = given(root, "target_modules");
  const auto excluded = root.find("exclude_modules");
  const auto layers = root.find("layers_to_transform");
  const NameTest is_named = modules ? read_modules(*modules) : NameTest{};
  const NameTest is_excluded = excluded && !is_off(excluded->value())
                                   ? read_modules(*excluded)
                                   : [](const std::string&) { return false; };
  const NameTest is_in_layers = layers && !is_off(layers->value()) ? read_layers(root, *layers)
                                                                   : [](const std::string&) { return true; };
  if (!is_named || !is_excluded || !is_in_layers) return {};
  return [=, whole_names = modules->texts()](const std::string& module) {
    return !is_excluded(module) && is_named(module) &&
           (contains(whole_names, module) || is_in_layers(module));
  };
}

}  // namespace

double Patterned::at(const std::string& module) const {
  for (const auto& [matches, value] : patterns) {
    if (matches(module)) return value;
  }
  return plain;
}

double lora_scale(double alpha, double rank, bool use_rslora) {
  return alpha / (use_rslora ? std::sqrt(rank) : rank);
}

double LoraConfig::scale_of(const std::string& module) const {
  return lora_scale(alpha.at(module), rank.at(module), use_rslora);
}

std::optional<std::string> LoraConfig::saved_module_of(const std::string& key) const {
  for (auto dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
    std::string module = key.substr(0, dot);
    if (std::ranges::any_of(modules_to_save, [&](const std::string& name) { return module.ends_with(name); }))
      return module;
  }
  return std::nullopt;
}

LoraConfig read_lora_config(const fs::path& file) {
  const Value value = read_json(file);
  const Node root(value, file.string());
  refuse_other_merges(root);
  const auto text = [&](std::string_view key) { return given(root, key) ? root.at(key).text() : ""; };
  const auto flag = [&](std::string_view key) { return given(root, key) && root.flag_at(key); };
  LoraConfig config{
      .file = file,
      .base_model = text("base_model_name_or_path"),
      .task_type = text("task_type"),
      .bias = given(root, "bias") ? root.at("bias").one_of({"none", "all", "lora_only"}) : "none",
      .rank = read_patterned(root, "r", "rank_pattern", true),
      .alpha = read_patterned(root, "lora_alpha", "alpha_pattern", false),
      .use_rslora = flag("use_rslora"),
      .use_dora = flag("use_dora"),
      .lora_bias = flag("lora_bias"),
      .fan_in_fan_out = flag("fan_in_fan_out"),
      .targets = read_targets(root)};
  if (const auto saved = given(root, "modules_to_save")) {
    for (const Node& name : saved->items()) config.modules_to_save.push_back(name.text());
  }
  return config;
}

}  // namespace ckptcheck::peft
