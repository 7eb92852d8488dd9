#include "harness/adapter/findings.h"

#include <array>

namespace ckptcheck::peft {
namespace {

// In a message, {0} counts the tensors and {1} is the cause's detail.
struct Wording {
  std::string_view code, message, remedy;
};

constexpr std::string_view kMergeAgain =
    "Load the base, call PeftModel.from_pretrained(base, adapter).merge_and_unload(), and save what that "
    "returns.";

// In the order of the enum.
constexpr auto kWordings = std::to_array<Wording>({
    {"still_wrapped", "The model was saved while PEFT still wrapped it: the plain model will not find {0}.",
     "Save what merge_and_unload() returns. merge_adapter() leaves the wrappers in place."},
    {"never_merged", "The merged model is only an adapter, so it was never merged.",
     "A PeftModel's save_pretrained() writes the adapter alone. Save what merge_and_unload() returns."},
    {"adapter_beside",
     "The weights are merged, but their folder also holds adapter_config.json. Where PEFT is installed, "
     "from_pretrained() applies that adapter on top of them.",
     "Save the merged model into a folder of its own."},
    {"other_base", "The adapter was made for another base: its shapes do not fit {0}.",
     "Give the base that the adapter was trained on. If you resized its embeddings, save the adapter with "
     "save_embedding_layers=True."},
    {"other_base",
     "The model was made from another base: {0} differ from this one, {1} of them where the adapter changes "
     "nothing.",
     "Merge into the base that the adapter was trained on, at the same revision, and give that as the first "
     "argument."},
    {"swapped", "In {0}, the base is the merged model plus the adapter, so the two are swapped.",
     "Give the base first and the merged model second."},
    {"never_merged", "The adapter was never merged: the base's values are still in {0} that it changes.",
     "Load the trained adapter with PeftModel.from_pretrained(), since get_peft_model() makes a new one, and "
     "save "
     "what merge_and_unload() returns. unload() does not merge."},
    {"partly_merged",
     "Only some layers were merged: the base's values are still in {0} that the adapter changes.",
     "Merge with the adapter's own adapter_config.json, and look for PEFT's warning about missing adapter "
     "keys."},
    {"merged_twice", "The adapter was merged twice into {0}.",
     "Merge into a freshly loaded base. merge_and_unload() changes the base in place, so a model that has "
     "been "
     "through it already holds the adapter."},
    {"other_scale", "The adapter was merged into {0} with another scale: {1}.",
     "Merge with the adapter_config.json that the adapter was trained with."},
    {"transposed", "The update was added transposed to {0}.",
     "Let PEFT merge. It transposes the update for GPT-2's Conv1D, and not for Linear."},
    {"magnitude_ignored", "The adapter was merged into {0} as plain LoRA, without DoRA's magnitudes.",
     kMergeAgain},
    {"other_adapter",
     "Another adapter was merged: the change in {0} has low rank, but is not this adapter's update alone.",
     "Give the adapter that was merged, which may be another checkpoint of the same run. If the base already "
     "held "
     "an adapter, give that base."},
    {"saved_module_lost", "What the adapter saved whole was not carried over, in {0}.",
     "Let PEFT merge, since adding only the LoRA products leaves out modules_to_save, biases and embeddings. "
     "If a "
     "saved head was tied, set tie_word_embeddings to false before you save."},
    {"bias_not_saved", "The model has other biases than the base in {0}, and the adapter does not hold them.",
     "With bias=\"lora_only\", PEFT trains these biases but may not save them, so the saved adapter is not "
     "the "
     "model that was trained. Keep the merged model, and train with bias=\"all\"."},
    {"rounded", "The model was rounded to {1} on the way, although neither side stores that type, in {0}.",
     "Load the base in its own type or in float32, or save the merged model in the type that it was loaded "
     "in."},
    {"non_finite", "The merge has NaN or infinity in {0}.",
     "Run `ckptcheck inspect --verify` on the adapter. If it is sound, merge in a type with more range than "
     "float16."},
    {"missing_keys", "The merged model lacks {0}.",
     "Save the whole model, under the base's names. Pass --ignore for a tensor that it has no use for."},
    {"extra_keys", "The merged model has {0} that neither the base nor the adapter has.",
     "List a new layer in modules_to_save, or else it is initialised anew at each load. Pass --ignore for a "
     "tensor "
     "that does not matter."},
    {"shape_differs", "The shape or the kind of number differs in {0}.",
     "If you resized the embeddings, save the adapter with save_embedding_layers=True."},
    {"merge_differs", "The values are not the base's plus the adapter's in {0}.", kMergeAgain},
    {"saved_module_differs", "The values are not those that the adapter saved whole in {0}.", kMergeAgain},
    {"base_differs", "The values are not the base's in {0} that the adapter does not change.",
     "Make sure that this is the base that was merged into. If these tensors were trained, list their "
     "modules in modules_to_save."},
});
static_assert(kWordings.size() == static_cast<std::size_t>(Fault::kUntouchedDiffers) + 1);

}  // namespace

Finding finding_of(const Cause& cause, const Words& keys, const LoraConfig& config) {
  const Wording& wording = kWordings.at(static_cast<std::size_t>(cause.fault));
  Finding finding{.code = std::string(wording.code),
                  .message = fmt::format(fmt::runtime(wording.message), counted(std::ssize(keys), "tensor"),
                                         cause.detail),
                  .why = "The model that is shipped is not the base with this adapter.",
                  .remedy = std::string(wording.remedy),
                  .facts = Value::Table{{"keys", Value::list_of(keys)}},
                  .component = Component::kWeights};
  if (!keys.empty()) finding.key = keys.front();
  if (cause.ratio) finding.facts["ratio"] = *cause.ratio;
  if (finding.code == "other_base" && !config.base_model.empty())
    finding.remedy += fmt::format(" Its config names \"{}\".", config.base_model);
  return finding;
}

Finding without_effect(bool is_zero) {
  return {.status = Status::kInconclusive,
          .code = is_zero ? "adapter_is_zero" : "lost_in_rounding",
          .message = is_zero ? "The adapter's update is zero in every layer, as it is before training."
                             : "The adapter's update is so small that rounding loses it in every element.",
          .why = "A model into which nothing was merged has the same values.",
          .remedy =
              is_zero
                  ? "Give a trained adapter. If this one was trained, find out why its lora_B was not saved."
                  : "Load the base in float32, merge, and save in float32; or ship the adapter unmerged.",
          .component = Component::kWeights};
}

}  // namespace ckptcheck::peft
