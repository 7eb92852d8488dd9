#pragma once

#include <string_view>

// Which names and values are those of credentials: docs/trainer-files.md.
namespace ckptcheck {

enum class Naming {
  kOrdinary,    // eos_token, max_tokens, key_proj
  kAmbiguous,   // dataset_key, which may as well name a column
  kCredential,  // HF_TOKEN, --api-key, db.password
};

// Of a variable, a flag with its dashes, or a key whose parts are joined by dots or slashes.
Naming naming_of(std::string_view name);

// False for what no credential is: a switch, a placeholder, a special token, or the name of a file.
bool could_be_secret(std::string_view value);

// Whether a value reads as generated, and not as a word, a number or a dotted name.
bool looks_generated(std::string_view value);

bool is_credential(std::string_view name, std::string_view value);

}  // namespace ckptcheck
