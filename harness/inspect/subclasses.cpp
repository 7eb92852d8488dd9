#include "harness/inspect/subclasses.h"

#include "harness/formats/quantised.h"

namespace ckptcheck {

std::map<std::string, Subclass> fold_subclasses(Tree& tree) {
  std::map<std::string, Subclass> subclasses;
  for (const Quantised& each : quantised_in(tree)) {
    if (!tree.contains(join_key(each.key, kStoredClass))) continue;
    if (!each.values) {
      auto tensor = undecoded_tensor(tree, each.key);
      if (!tensor) continue;
      tensor->has_values = tensor->elements() > 1;  // a survey reads single numbers
      tree.at(each.key) = std::move(*tensor);
    }
    Subclass& subclass = subclasses[each.key] = {each.form, each.values.has_value()};
    for (const Words* keys : {&each.codes, &each.settings}) {
      for (const std::string& key : *keys) subclass.attributes.insert(tree.extract(key));
    }
  }
  return subclasses;
}

}  // namespace ckptcheck
