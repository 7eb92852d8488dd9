#include "harness/formats/pickle/size.h"

#include <unordered_map>

namespace ckptcheck::pickle {
namespace {

constexpr TreeSize kLeaf{1, 0};

class Measurer {
 public:
  TreeSize size_of(const Object& object, std::size_t depth) {
    if ((object.items.empty() && object.entries.empty()) || depth > kDeepestNesting) return kLeaf;
    // While it is being measured, a reference to it is a cycle, which is one leaf.
    const auto [slot, fresh] = sizes_.emplace(&object, kLeaf);
    TreeSize& known = slot->second;
    if (!fresh) return known;
    TreeSize size;
    for (const Object* item : object.items) size.add(size_of(*item, depth + 1), 1);
    for (const auto& [key, value] : object.entries) size.add(size_of(*value, depth + 1), name_size(*key));
    constexpr double kFarBeyondLimits = 1e30;  // and far from infinity
    return known = {std::min(size.keys, kFarBeyondLimits), std::min(size.key_bytes, kFarBeyondLimits)};
  }

 private:
  static std::size_t name_size(const Object& key) {
    if (key.kind == Object::Kind::kLongString && key.size <= kChunkBytes) return key.size;
    return key.is_string() ? key.string().size() : 1;
  }

  std::unordered_map<const Object*, TreeSize> sizes_;
};

}  // namespace

TreeSize least_size_of(const Object& root) { return Measurer().size_of(root, 0); }

}  // namespace ckptcheck::pickle
