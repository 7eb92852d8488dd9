#include "harness/classify/rules.h"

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

}  // namespace ckptcheck
