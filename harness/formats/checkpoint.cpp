#include "harness/formats/checkpoint.h"

#include <iterator>

namespace ckptcheck {

void Checkpoint::take(Checkpoint other, std::string_view key, std::string_view file) {
  while (!other.tree.empty()) {
    auto node = other.tree.extract(other.tree.begin());
    add_distinct(tree, join_key(key, node.key()), std::move(node.mapped()));
  }
  for (Field& field : other.metadata) metadata.push_back({join_key(file, field.key), std::move(field.value)});
  std::move(other.checks.begin(), other.checks.end(), std::back_inserter(checks));
  std::move(other.files.begin(), other.files.end(), std::back_inserter(files));
  std::move(other.notes.begin(), other.notes.end(), std::back_inserter(notes));
  joins_with_dots = joins_with_dots || other.joins_with_dots;
}

}  // namespace ckptcheck
