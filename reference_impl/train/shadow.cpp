#include "reference_impl/train/shadow.h"

namespace ckptcheck::reference {

Shadows make_shadows(bool wanted, const Parameters& parameters) {
  Shadows shadows;
  if (!wanted) return shadows;
  for (const auto& [name, parameter] : trainable(parameters)) {
    Backend& backend = parameter->value.backend();
    shadows.push_back({name, parameter->shape, {backend, parameter->value.count()}});
    backend.run(Zero{shadows.back().values.get(), parameter->value.count()});
  }
  return shadows;
}

Tree live_tree(const Shadows& shadows) {
  Tree tree;
  for (const Shadow& each : shadows) tree[each.name] = live_tensor(each.values, each.shape);
  return tree;
}

}  // namespace ckptcheck::reference
