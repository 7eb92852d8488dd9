#include "harness/adapter/model.h"

#include <set>

#include "harness/adapter/config.h"
#include "harness/adapter/rounding.h"
#include "harness/formats/json.h"
#include "harness/formats/model_files.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck::peft {
namespace {

[[noreturn]] void refuse_quantised(const std::string& place, std::string_view sign) {
  throw Error(
      "{}: {}, so the model is quantised, which --adapter does not support; prove the merge before you "
      "quantise, on a base in floating point",
      place, sign);
}

void read_config(const fs::path& file, Model& model) {
  if (!is_present(file)) return;
  const Value config = read_json(file);
  if (const Value* method = config.find("quantization_config"); method != nullptr && !method->is_null()) {
    const Value* name = method->find("quant_method");
    refuse_quantised(file.string(),
                     "it has a quantization_config" + (name != nullptr ? " for " + name->show() : ""));
  }
  const Tree settings = tree_of(config);
  const auto setting = [&](const char* key) {
    return settings.contains(key) ? std::get<Value>(settings.at(key)) : Value();
  };
  if (const Value name = setting("architectures/0"); name.as<std::string>() != nullptr)
    model.architecture = *name.as<std::string>();
  if (const Value ties = setting("tie_word_embeddings"); ties.as<bool>() != nullptr)
    model.tie_word_embeddings = *ties.as<bool>();
}

void require_plain(const Model& model, const std::string& key, const Tensor& tensor) {
  static const Words kQuantised{"*.qweight", "*.weight.absmax", "*.weight.quant_state.*", "*.SCB",
                                "*.weight_packed"};
  if (!tensor.has_values) throw Error("{}: {} was saved without its values", model.path, key);
  const bool is_narrow = is_floating(tensor.dtype)
                             ? !is_plain_float(tensor.dtype) && parts_of(tensor.dtype) == 1
                             : key.ends_with(".weight");
  if (is_narrow || any_glob_matches(kQuantised, key))
    refuse_quantised(model.path, fmt::format("{} is {}", key, tensor.show()));
}

}  // namespace

Model open_model(const fs::path& path, const std::optional<std::string>& subtree) {
  Checkpoint checkpoint = open_branch(path, subtree);
  Model model{path.string()};
  if (checkpoint.is_folder) {
    read_config(checkpoint.folder / "config.json", model);
    model.has_adapter_beside = is_present(checkpoint.folder / kAdapterConfig);
    for (const std::string& file : weights_files(checkpoint.tree)) {
      if (!is_adapter_file(file) && file.find('/') == std::string::npos) lift(checkpoint.tree, file);
    }
  }
  std::set<std::string> others;
  for (auto& [key, leaf] : checkpoint.tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->opaque) continue;
    if (checkpoint.is_folder && key.find('/') != std::string::npos) {
      others.insert(key.substr(0, key.find('/')));
    } else {
      require_plain(model, key, *tensor);
      model.weights.emplace(key, std::move(leaf));
    }
  }
  const std::string elsewhere = join_some({others.begin(), others.end()}, 5);
  if (model.weights.empty() && !model.has_adapter_beside) {
    throw Error("{}: has no weights that from_pretrained() would load{}", model.path,
                others.empty() ? "" : "; give the one of these that holds the model: " + elsewhere);
  }
  model.form = model.weights.empty() ? Form::kAdapter : form_of(model.weights);
  for (const std::string& note : checkpoint.notes)
    model.notes.push_back(fmt::format("In {}, {}.", model.path, note));
  if (!others.empty() && !model.weights.empty())
    model.notes.push_back(
        fmt::format("Not compared, since they are not the weights of {}: {}.", model.path, elsewhere));
  return model;
}

}  // namespace ckptcheck::peft
