#include "harness/formats/checkpoint.h"

#include <iterator>

#include "harness/tree/limits.h"

namespace ckptcheck {

void Checkpoint::take(Checkpoint other, std::string_view key, std::string_view file) {
  if (tree.empty() && key.empty()) tree.swap(other.tree);
  TreeSize size{static_cast<double>(tree.size())};
  size.add({static_cast<double>(other.tree.size())}, key.size());
  size.require_within_limits();
  while (!other.tree.empty()) {
    auto node = other.tree.extract(other.tree.begin());
    add_distinct(tree, join_key(key, node.key()), std::move(node.mapped()));
  }
  if (python_types.empty() && key.empty()) python_types.swap(other.python_types);
  for (auto& [name, entry] : other.python_types) python_types.emplace(join_key(key, name), std::move(entry));
  for (Field& field : other.metadata) metadata.push_back({join_key(file, field.key), std::move(field.value)});
  std::move(other.checks.begin(), other.checks.end(), std::back_inserter(checks));
  std::move(other.files.begin(), other.files.end(), std::back_inserter(files));
  std::move(other.notes.begin(), other.notes.end(), std::back_inserter(notes));
  joins_with_dots = joins_with_dots || other.joins_with_dots;
}

void require_proportionate(double content, std::uint64_t stored, std::string_view what) {
  constexpr std::uint64_t kAlwaysAllowed = std::uint64_t{64} << 30U;
  constexpr double kLargestRatio = 100;
  if (content <= kAlwaysAllowed || content <= kLargestRatio * static_cast<double>(stored)) return;
  throw LimitError("its {} expand {} to {}; our limit is {}, or {} times the stored size", what,
                   show_bytes(stored), show_bytes(static_cast<std::uint64_t>(std::min(content, 0x1p63))),
                   show_bytes(kAlwaysAllowed), kLargestRatio);
}

void Checkpoint::require_proportionate() const {
  double content = 0;
  for (const auto& [key, leaf] : tree) {
    if (const auto* tensor = std::get_if<Tensor>(&leaf); tensor != nullptr && tensor->has_values)
      content += static_cast<double>(tensor->byte_size());
  }
  std::uint64_t stored = 0;
  for (const CheckpointFile& each : files) stored += each.bytes;
  ckptcheck::require_proportionate(content, stored, "tensors");
}

}  // namespace ckptcheck
