#include "harness/adapter/adapter.h"

#include <algorithm>
#include <utility>

#include "harness/adapter/recognise.h"
#include "harness/adapter/rounding.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"

namespace ckptcheck::peft {
namespace {

fs::path find_folder(const fs::path& path) {
  if (!is_present(path)) throw Error("{}: there is no such folder", path.string());
  if (!is_folder(path)) {
    if (!path.filename().string().starts_with("adapter_"))
      throw Error("{}: is a file; give the folder that holds {}", path.string(), kAdapterConfig);
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  if (is_present(path / kAdapterConfig)) return path;
  Words inner;
  for (const fs::path& entry : entries_now(path)) {
    if (is_present(entry / kAdapterConfig)) inner.push_back(entry.string());
  }
  if (inner.size() == 1) return inner.front();
  std::ranges::sort(inner);
  throw Error("{}: has no {}; {}", path.string(), kAdapterConfig,
              inner.empty() ? "give the folder that PEFT's save_pretrained() wrote"
                            : "give one of the adapters in it: " + join_some(inner, 8));
}

fs::path find_weights(const fs::path& folder) {
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (is_present(folder / name)) return folder / name;
  }
  throw Error("{}: has neither adapter_model.safetensors nor adapter_model.bin", folder.string());
}

class AdapterReader {
 public:
  explicit AdapterReader(Adapter& adapter) : adapter_(adapter), config_(adapter.config) {}

  void read(const Tree& tree) {
    for (const auto& [key, leaf] : tree) {
      const auto* tensor = std::get_if<Tensor>(&leaf);
      if (tensor == nullptr || tensor->opaque || !tensor->has_values)
        fail(key, "is not a tensor with values");
      if (!key.starts_with(kPeftPrefix))
        fail(key, fmt::format("does not start with \"{}\", so PEFT would not load it", kPeftPrefix));
      const std::string name = key.substr(kPeftPrefix.size());
      if (const std::size_t at = name.rfind(".lora_"); at != std::string::npos) {
        parts_[name.substr(0, at)].emplace(name.substr(at + 1), *tensor);
      } else {
        others_.emplace(name, *tensor);
      }
    }
    if (parts_.empty())
      throw Error("{}: holds no LoRA tensor, so there is nothing to merge", adapter_.file.string());
    for (auto& [name, parts] : parts_) adapter_.layers.push_back(layer_of(name, parts));
    for (const auto& [name, tensor] : others_) add_other(name, tensor);
  }

 private:
  using Parts = std::map<std::string, Tensor>;

  [[noreturn]] void fail(std::string_view key, std::string_view cause) const {
    throw Error("{}: {}: {}", adapter_.file.string(), key, cause);
  }

  [[noreturn]] void fail_setting(std::string_view key, std::string_view cause) const {
    throw Error("{}: {}: {}", config_.file.string(), key, cause);
  }

  Layer layer_of(const std::string& name, Parts& parts) const {
    const auto take = [&](const std::string& part) -> std::optional<Tensor> {
      auto node = parts.extract(part);
      if (node.empty()) return std::nullopt;
      if (!is_plain_float(node.mapped().dtype) || node.mapped().elements() == 0)
        fail(name + "." + part, fmt::format("is {}, which cannot be merged", node.mapped().show()));
      return std::move(node.mapped());
    };
    const bool is_embedding = parts.contains("lora_embedding_A");
    const auto a = take(is_embedding ? "lora_embedding_A" : "lora_A.weight");
    const auto b = take(is_embedding ? "lora_embedding_B" : "lora_B.weight");
    const auto bias = take("lora_B.bias");
    auto magnitude = take("lora_magnitude_vector");
    if (!magnitude) magnitude = take("lora_magnitude_vector.weight");
    if (!parts.empty())
      fail(name + "." + parts.begin()->first,
           "is not a tensor that PEFT saves for LoRA or DoRA; write the adapter with save_pretrained()");
    if (!a || !b) fail(name, fmt::format("has no lora_{}", a ? "B" : "A"));
    Layer layer{name, *a, *b, bias, magnitude, config_.scale_of(name), is_embedding};
    check_shapes(layer);
    check_settings(layer);
    return layer;
  }

  void check_shapes(const Layer& layer) const {
    const Shape& a = layer.a.shape;
    const Shape& b = layer.b.shape;
    if (a.size() > 2 && b.size() == a.size() && b[1] < a[0])
      fail(layer.name, "is a convolution with groups, which PEFT cannot merge");
    if (a.size() < 2 || b.size() != a.size() || b[1] != a[0] || (layer.is_embedding && a.size() != 2) ||
        std::cmp_not_equal(layer.b.elements(), b[0] * b[1]))
      fail(layer.name,
           fmt::format("lora_B {} and lora_A {} cannot be multiplied", show_shape(b), show_shape(a)));
    if ((layer.bias && layer.bias->shape != Shape{b[0]}) ||
        (layer.magnitude && std::cmp_not_equal(layer.magnitude->elements(), b[0])))
      fail(layer.name,
           fmt::format("its bias or magnitude vector does not have the {} outputs of lora_B", b[0]));
  }

  void check_settings(const Layer& layer) const {
    if (const double rank = config_.rank.at(layer.name); rank != static_cast<double>(layer.a.shape[0])) {
      fail_setting(config_.rank.patterns.empty() ? "r" : "r and rank_pattern",
                   fmt::format("the rank of {} is {} here, but {} in its tensors", layer.name, rank,
                               layer.a.shape[0]));
    }
    const auto require = [&](std::string_view key, bool is_set, bool is_there, std::string_view part) {
      if (is_set != is_there)
        fail_setting(key,
                     fmt::format("is {}, but {} has {} {}", is_set, layer.name, is_there ? "a" : "no", part));
    };
    require("use_dora", config_.use_dora, layer.magnitude.has_value(), "lora_magnitude_vector");
    if (!layer.is_embedding) require("lora_bias", config_.lora_bias, layer.bias.has_value(), "lora_B.bias");
    if (layer.name.ends_with(".base_layer.out_proj"))
      fail(layer.name, "LoRA on torch.nn.MultiheadAttention is not supported");
    if (config_.saved_module_of(layer.name + "."))
      fail_setting("modules_to_save",
                   fmt::format("covers {}, so PEFT would ignore its LoRA tensors", layer.name));
    if (config_.targets && !config_.targets(layer.name)) {
      fail_setting(
          "target_modules",
          fmt::format("with exclude_modules and layers_to_transform, it does not select {}, so PEFT would "
                      "ignore that layer's tensors",
                      layer.name));
    }
  }

  void add_other(const std::string& name, const Tensor& tensor) {
    const std::string plain = replaced(
        replaced(replaced(name, ".base_layer.", "."), ".original_module.", "."), ".modules_to_save.", ".");
    if (name.find(".modules_to_save.") != std::string::npos) {
      // With biases or embeddings, PEFT writes a saved module a second time, and never reads that.
      if (!others_.contains(plain)) fail(name, fmt::format("PEFT would look for it as {}", plain));
    } else if (name == plain && config_.saved_module_of(name)) {
      adapter_.copies.emplace(name, tensor);
    } else if (name == plain && parts_.contains(name.substr(0, name.rfind('.')))) {
      fail(name, "is a tensor of a LoRA layer without \"base_layer\" in its name, so PEFT would not load it");
    } else {
      adapter_.replacements.emplace(plain, tensor);
    }
  }

  Adapter& adapter_;
  const LoraConfig& config_;
  std::map<std::string, Parts> parts_;
  Parts others_;
};

}  // namespace

Adapter read_adapter(const fs::path& path) {
  Adapter adapter{.folder = find_folder(path)};
  adapter.config = read_lora_config(adapter.folder / kAdapterConfig);
  adapter.file = find_weights(adapter.folder);
  AdapterReader(adapter).read(open_branch(adapter.file, std::nullopt).tree);
  return adapter;
}

}  // namespace ckptcheck::peft
