#include "harness/classify/rules.h"

#include "harness/formats/toml.h"

namespace ckptcheck {

Words rule_keys() { return {"training_only", "inference_only", "non_persistent", "aliases", "transforms"}; }

Rules read_rules(const Node& table) {
  Rules rules{table.texts_at("training_only"), table.texts_at("inference_only"),
              table.texts_at("non_persistent")};
  for (const Node& alias : table.fields_at("aliases")) {
    if (alias.value().as<Value::Table>() != nullptr) alias.fail("put a key that has dots in quotes");
    rules.aliases[alias.key()] = alias.text();
  }
  for (const Node& transform : table.items_at("transforms"))
    rules.transforms.push_back(read_transform(transform));
  return rules;
}

Rules read_rules_file(const fs::path& path) {
  const Value document = read_toml(path);
  const Node root(document, path.string());
  check_file_version(root);
  Words keys = rule_keys();
  keys.emplace_back("version");
  root.allow(keys);
  return read_rules(root);
}

}  // namespace ckptcheck
