#pragma once

#include "harness/formats/checkpoint.h"

// Telling PEFT's checkpoints from others by their keys, for the commands that do not merge.
namespace ckptcheck::peft {

inline constexpr std::string_view kPeftPrefix = "base_model.model.";

// Whether only a model with PEFT's layers in it has such a key.
bool is_peft_key(std::string_view key);

enum class Form {
  kPlain,
  kAdapter,  // what a PeftModel's save_pretrained() writes
  kWrapped,  // its state_dict()
};

Form form_of(const Tree& tree);

// The sentence that says what a wrapped state dict is, and how to get a plain one.
std::string about_wrapped(std::string_view name);

// Notes what to do instead, if two checkpoints of different forms were compared or one was loaded into the
// other.
void add_advice_on_forms(Words& notes, std::string_view name_a, Form a, std::string_view name_b, Form b);

// An adapter, and the base that it needs. What its config does not say is empty.
struct AdapterOrigin {
  std::string folder;  // relative to the checkpoint
  std::string peft_type, base_model, revision;
};

// The adapters in a folder, or the one that the file at `path` belongs to.
std::vector<AdapterOrigin> adapters_in(const Checkpoint& checkpoint, const fs::path& path);

}  // namespace ckptcheck::peft
