#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/formats/file.h"
#include "harness/transform/transform.h"

namespace ckptcheck {

// What a user declares about the keys of a load. The lists are globs.
struct Rules {
  Words training_only;                         // target keys that start from their initial values on purpose
  Words inference_only;                        // source keys that are left out on purpose
  Words non_persistent;                        // target keys that no checkpoint holds
  std::map<std::string, std::string> aliases;  // a target key, and the target key whose storage it shares
  std::vector<Transform> transforms;
};

Words rule_keys();

// Reads those of rule_keys() that the table has.
Rules read_rules(const Node& table);

Rules read_rules_file(const fs::path& path);

}  // namespace ckptcheck
