#include "harness/adapter/unused.h"

#include "harness/tree/glob.h"

namespace ckptcheck::peft {
namespace {

bool has_module(const Tree& tree, const std::string& prefix) {
  const auto next = tree.lower_bound(prefix);
  return next != tree.end() && next->first.starts_with(prefix);
}

}  // namespace

bool is_obsolete_buffer(const std::string& key, const Tensor& tensor) {
  static const Words kMasks{"*.attn.bias", "*attention.bias"};
  static const Words kOthers{"*.masked_bias", "*embeddings.position_ids", "*rotary_emb.inv_freq",
                             "*decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"};
  return (tensor.shape.size() == 4 && any_glob_matches(kMasks, key)) || any_glob_matches(kOthers, key);
}

bool is_unused_head(const std::string& key, const Tree& merged, const std::string& architecture,
                    bool is_other_class) {
  const auto is_class = [&](const Words& globs) { return any_glob_matches(globs, architecture); };
  // BERT and its relatives are published with the heads of their pretraining, whatever class they name.
  if (const std::size_t at = key.find("pooler."); at != std::string::npos) {
    return is_class({"*For*"}) && !has_module(merged, key.substr(0, at) + "pooler.") &&
           !is_class({"*[Bb]ertForSequenceClassification", "*ForMultipleChoice", "*ForPreTraining",
                      "*ForNextSentencePrediction"});
  }
  if (key.starts_with("cls.seq_relationship.") && is_class({"*ForMaskedLM", "*LMHeadModel"})) return true;
  const auto is_head = [&](const Words& globs, const Words& classes_with_it) {
    return any_glob_matches(globs, key) && !is_class(classes_with_it);
  };
  const bool is_unused = is_head({"lm_head.*", "cls.*", "vocab_*", "predictions.*", "embed_out.*",
                                  "proj_out.*", "*_predictions.*", "final_logits_bias"},
                                 {"*LM", "*LMHead*", "*ForConditionalGeneration", "*ForPreTraining"}) ||
                         is_head({"classifier.*", "score.*"}, {"*Classification", "*ForMultipleChoice"}) ||
                         is_head({"pre_classifier.*", "classification_head.*"},
                                 {"*ForSequenceClassification", "*ForMultipleChoice"}) ||
                         is_head({"qa_outputs.*"}, {"*ForQuestionAnswering"}) ||
                         (key.starts_with("decoder.") && is_class({"*EncoderModel"}));
  return is_other_class && is_unused && !has_module(merged, key.substr(0, key.find('.')) + ".");
}

}  // namespace ckptcheck::peft
