#include "harness/compare/zero_pairs.h"

#include <algorithm>
#include <set>

#include "harness/tree/recode.h"

namespace ckptcheck {

Words drop_unexported_ties(Tree& zero, const Tree& exported) {
  Words dropped;
  const auto is_exported = [&](const std::string& key) { return exported.contains(key); };
  for (const Words& group : tied_groups(zero)) {
    if (std::ranges::any_of(group, is_exported))
      std::ranges::remove_copy_if(group, back_inserter(dropped), is_exported);
  }
  for (const std::string& key : dropped) zero.erase(key);
  return dropped;
}

void compare_working_copies(Diff& diff, const Tree& copies_a, const Tree& copies_b,
                            const Tolerance& tolerance) {
  std::set<std::string> keys;
  for (const Tree* copies : {&copies_a, &copies_b}) {
    for (const auto& [key, leaf] : *copies) keys.insert(key);
  }
  for (const Difference& each : diff.differences) keys.erase(each.key);
  Tree a, b;
  for (const std::string& key : keys) {
    const Tensor* master_a = find_tensor(diff.a, key);
    const Tensor* master_b = find_tensor(diff.b, key);
    const Tensor* copy_a = find_tensor(copies_a, key);
    const Tensor* copy_b = find_tensor(copies_b, key);
    if (master_a == nullptr || master_b == nullptr) continue;
    if (copy_a != nullptr && copy_b != nullptr && same_bits(*copy_a, *copy_b)) continue;
    const DType dtype = (copy_a != nullptr ? copy_a : copy_b)->dtype;
    const auto rounded = [](const Tensor& master, DType to) {
      return can_cast(master.dtype, to) ? cast(master, to) : master;
    };
    const auto is_stale = [&](const Tensor* copy, const Tensor& master) {
      return copy != nullptr && !same_bits(*copy, rounded(master, copy->dtype));
    };
    if (!is_stale(copy_a, *master_a) && !is_stale(copy_b, *master_b)) continue;
    a.emplace(key + "/__working_copy__", copy_a != nullptr ? *copy_a : rounded(*master_a, dtype));
    b.emplace(key + "/__working_copy__", copy_b != nullptr ? *copy_b : rounded(*master_b, dtype));
  }
  std::ranges::move(compare(b, a, tolerance), back_inserter(diff.differences));
  diff.a.merge(a);
  diff.b.merge(b);
}

}  // namespace ckptcheck
