#pragma once

#include <functional>
#include <optional>

#include "harness/formats/file.h"
#include "harness/tree/text.h"

namespace ckptcheck::peft {

inline constexpr const char* kAdapterConfig = "adapter_config.json";

using NameTest = std::function<bool(const std::string& module)>;

// A setting that `rank_pattern` or `alpha_pattern` overrides for some layers.
struct Patterned {
  double plain = 8;
  std::vector<std::pair<NameTest, double>> patterns;  // the first that matches wins

  double at(const std::string& module) const;
};

// What adapter_config.json says about a merge.
struct LoraConfig {
  fs::path file;
  std::string base_model, task_type, bias;
  Patterned rank, alpha;
  bool use_rslora = false, use_dora = false, lora_bias = false, fan_in_fan_out = false;
  Words modules_to_save;
  NameTest targets;  // whether PEFT puts a LoRA layer on the module; empty if we cannot tell

  double scale_of(const std::string& module) const;

  // The module of `modules_to_save` that a tensor lies in. PEFT trains a copy of it.
  std::optional<std::string> saved_module_of(const std::string& key) const;
};

double lora_scale(double alpha, double rank, bool use_rslora);

// Throws an Error that names the key if it is wrong, or if it asks for anything but a merge that we can
// repeat.
LoraConfig read_lora_config(const fs::path& file);

}  // namespace ckptcheck::peft
