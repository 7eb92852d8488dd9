#pragma once

#include "harness/secrets/secrets.h"
#include "harness/tree/tree.h"

// Where secrets come from. Each function adds those that it finds, and changes nothing else.
namespace ckptcheck {

void learn_variable(std::string_view name, std::string_view value, Secrets& secrets = known_secrets());
void learn_inherited_variables(Secrets& secrets = known_secrets());

// The lines of a .env file.
void learn_dotenv(std::string_view text, Secrets& secrets = known_secrets());

// What a log or a file of settings shows as a credential, so that it is masked where it stands alone too.
void learn_text(std::string_view text, Secrets& secrets = known_secrets());

// Flags, assignments such as Hydra's, and the same inside a word that is a shell's script.
void learn_command(const Words& words, Secrets& secrets = known_secrets());

// The keys of a checkpoint, or of a trace, and a header's key-value pairs.
void learn_keys(const Tree& tree, const Value::Table& metadata = {}, Secrets& secrets = known_secrets());

// The keys whose values are or contain a secret. It also reads the small files that are only bytes to us.
Words keys_with_credentials(const Tree& tree, const Value::Table& metadata,
                            Secrets& secrets = known_secrets());

}  // namespace ckptcheck
