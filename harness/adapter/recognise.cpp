#include "harness/adapter/recognise.h"

#include <algorithm>
#include <array>
#include <set>

#include "harness/adapter/config.h"
#include "harness/formats/json.h"
#include "harness/formats/model_files.h"

namespace ckptcheck::peft {
namespace {

AdapterOrigin origin_of(std::string folder, const fs::path& config_file) {
  Value config;
  try {
    config = read_json(config_file);
  } catch (const Error&) {
    return {std::move(folder)};
  }
  const auto text = [&](std::string_view key) {
    const Value* value = config.find(key);
    return value != nullptr && value->as<std::string>() != nullptr ? *value->as<std::string>() : "";
  };
  return {std::move(folder), text("peft_type"), text("base_model_name_or_path"), text("revision")};
}

}  // namespace

bool is_peft_key(std::string_view key) {
  constexpr std::array<std::string_view, 6> kParts{".base_layer.",     ".lora_A.",          ".lora_B.",
                                                   ".lora_embedding_", ".modules_to_save.", kPeftPrefix};
  return std::ranges::any_of(kParts, [&](std::string_view part) { return key.find(part) != key.npos; });
}

Form form_of(const Tree& tree) {
  bool has_adapter = false, has_model = false, has_wrapper = false, has_saved_names = false;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->opaque) continue;
    const std::string_view file = file_of(key);
    if (is_adapter_file(file)) {
      has_adapter = true;
    } else if (is_peft_key(key)) {
      has_wrapper = true;
      // A live model has the adapter's name in these keys.
      has_saved_names |= key.find(kPeftPrefix) != key.npos &&
                         (key.ends_with(".lora_A.weight") || key.ends_with(".lora_embedding_A"));
    } else {
      has_model |= file.empty() || is_weights_file(file);
    }
  }
  if (has_wrapper) return has_saved_names ? Form::kAdapter : Form::kWrapped;
  return has_adapter && !has_model ? Form::kAdapter : Form::kPlain;
}

std::string about_wrapped(std::string_view name) {
  return fmt::format(
      "{} has the keys of a model that PEFT still wraps, which the plain model will not find. Save what "
      "merge_and_unload() returns, or save the adapter alone with save_pretrained()",
      name);
}

void add_advice_on_forms(Words& notes, std::string_view name_a, Form a, std::string_view name_b, Form b) {
  if (a == b) return;
  const auto name_of = [&](Form form) { return a == form ? name_a : name_b; };
  if (a != Form::kPlain && b != Form::kPlain) {
    notes.push_back(
        fmt::format("{} is the state dict of a PEFT model, and the other is a saved adapter, whose keys lack "
                    "the adapter's name. "
                    "get_peft_model_state_dict() and set_peft_model_state_dict() convert between the two.",
                    name_of(Form::kWrapped)));
  } else if (a == Form::kWrapped || b == Form::kWrapped) {
    notes.push_back(about_wrapped(name_of(Form::kWrapped)) + ".");
  } else {
    notes.push_back(
        fmt::format("{} is a PEFT adapter, which PeftModel.from_pretrained() loads on top of its base. To "
                    "prove a merged model, "
                    "run: ckptcheck diff BASE MERGED --adapter FOLDER",
                    name_of(Form::kAdapter)));
  }
}

std::vector<AdapterOrigin> adapters_in(const Checkpoint& checkpoint, const fs::path& path) {
  std::vector<AdapterOrigin> adapters;
  std::set<fs::path> folders;
  for (const CheckpointFile& file : checkpoint.files) {
    const fs::path folder = fs::path(file.name).parent_path();
    if (is_adapter_file(file.name) && folders.insert(folder).second) {
      const fs::path root = checkpoint.folder.empty() ? path.parent_path() : checkpoint.folder;
      adapters.push_back(origin_of(folder.generic_string(), root / folder / kAdapterConfig));
    }
  }
  if (adapters.empty() && form_of(checkpoint.tree) == Form::kAdapter) adapters.emplace_back();
  return adapters;
}

}  // namespace ckptcheck::peft
