#pragma once

#include "harness/tree/tree.h"

// The tensors of a base's files that transformers does not load, and that a merged model therefore lacks.
namespace ckptcheck::peft {

// Masks, positions and the like, which older releases saved and today's compute.
bool is_obsolete_buffer(const std::string& key, const Tensor& tensor);

// Whether the key is part of a head that the merged model has no use for. `is_other_class` says that the base
// was saved for another task, and `architecture` is the merged model's class, if that is known.
bool is_unused_head(const std::string& key, const Tree& merged, const std::string& architecture,
                    bool is_other_class);

}  // namespace ckptcheck::peft
