#include "harness/compare/diff.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "harness/compare/component.h"
#include "harness/compare/presets.h"
#include "harness/compare/quantised_pairs.h"
#include "harness/compare/type_changes.h"
#include "harness/compare/zero_pairs.h"
#include "harness/formats/manifest.h"
#include "harness/formats/model_files.h"
#include "harness/formats/open.h"
#include "harness/formats/python_types.h"
#include "harness/formats/quantised.h"
#include "harness/formats/ranks/merge.h"
#include "harness/formats/zero/consolidate.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

constexpr std::string_view kMetadata = "__metadata__";

struct Side {
  std::string label;
  Checkpoint checkpoint;
  Words weights;  // the files whose names their keys still start with
  bool has_safetensors_weights = false;

  Tree& tree() { return checkpoint.tree; }
};

Side side_of(std::string label, Checkpoint checkpoint, Words& notes) {
  Side side{std::move(label), std::move(checkpoint)};
  side.weights = weights_files(side.tree());
  side.has_safetensors_weights = side.checkpoint.format.ends_with("safetensors") ||
                                 contains(side.weights, "model.safetensors") ||
                                 contains(side.weights, "adapter_model.safetensors") ||
                                 contains(side.weights, "diffusion_pytorch_model.safetensors");
  for (Field& field : side.checkpoint.metadata) field.key = lifted(field.key, side.weights);
  for (const std::string& note : side.checkpoint.notes)
    notes.push_back(fmt::format("In {}, {}.", side.label, note));
  return side;
}

// An export has only the weights.
void select_weights(Consolidated& zero, const Consolidated& other, std::string_view label, Words& notes) {
  const Tree& tree = other.checkpoint.tree;
  const std::string prefix = fmt::format("{}/", kZeroWeights);
  const auto first = tree.lower_bound(prefix);
  if (!zero.is_zero || other.is_zero || zero.checkpoint.is_branch ||
      (first != tree.end() && first->first.starts_with(prefix)))
    return;
  zero.select(kZeroWeights);
  notes.push_back(
      fmt::format("Of {}, only the weights are compared, since the other is no ZeRO checkpoint.", label));
}

// PyTorch's export keeps the ranks' pieces under sharded/, beside the model that it joined from them.
void leave_out_pieces(Side& side, const Side& other, Words& notes) {
  const auto has_pieces = [](const Side& each) {
    return std::ranges::any_of(each.checkpoint.files, [](const CheckpointFile& file) {
      return file.name.starts_with("sharded/shard-");
    });
  };
  if (!has_pieces(side) || has_pieces(other)) return;
  const auto repeats = std::erase_if(side.tree(), [&](const auto& entry) {
    const auto whole = entry.first.starts_with("sharded/")
                           ? side.tree().find(entry.first.substr(entry.first.find('/') + 1))
                           : side.tree().end();
    return whole != side.tree().end() && same_leaves(whole->second, entry.second);
  });
  if (repeats > 0) notes.push_back(fmt::format("In {}, what sharded/ only repeats is left out.", side.label));
}

// A model's weights have the same keys whether they are one file, a folder's file, or shards.
void align_weights(Side& a, Side& b, Words& notes) {
  for (Side* side : {&a, &b}) {
    std::erase_if(side->weights, [&](const std::string& file) {
      if (contains((side == &a ? b : a).weights, file)) return false;
      lift(side->tree(), file);
      lift(side->checkpoint.python_types, file);
      notes.push_back(fmt::format("In {}, the keys of {} are taken without that name.", side->label, file));
      return true;
    });
  }
}

// A file can hold a folder's weights, but not its config.json.
void leave_out_descriptions(Side& folder, const Side& file, Words& notes) {
  if (!folder.checkpoint.is_folder || file.checkpoint.is_folder || file.checkpoint.format == "Keras") return;
  std::set<std::string> names;
  for (const CheckpointFile& each : folder.checkpoint.files) {
    if (describes_model(each.name) && each.name.find('/') == std::string::npos) names.insert(each.name);
  }
  if (names.empty() || names.size() == folder.checkpoint.files.size()) return;
  std::erase_if(folder.tree(), [&](const auto& entry) {
    return names.contains(entry.first.substr(0, entry.first.find('/')));
  });
  notes.push_back(fmt::format("Not compared, since {} is not a folder: {} of {}.", file.label,
                              join({names.begin(), names.end()}), folder.label));
}

// Gives the nested side the flat side's spelling: model/fc.weight is model.fc.weight.
void align_separators(const Tree& flat, Tree& nested) {
  const auto dotted = [](std::string key) {
    std::replace(key.begin(), key.end(), '/', '.');
    return key;
  };
  std::unordered_map<std::string, const std::string*> spellings;
  for (const auto& [key, leaf] : flat) {
    if (!nested.contains(key)) spellings.emplace(dotted(key), &key);
  }
  for (const std::string& key : keys_of(nested)) {
    const auto found =
        flat.contains(key) || !nested.contains(key) ? spellings.end() : spellings.find(dotted(key));
    if (found == spellings.end()) continue;
    auto node = nested.extract(key);
    node.key() = *found->second;
    nested.insert(std::move(node));
    // A subclass takes its attributes along, also if the flat side has a plain tensor.
    for (auto& [name, leaf] : take_branch(nested, join_key(key, kStoredEntry)))
      add_distinct(nested, join_key(join_key(*found->second, kStoredEntry), name), std::move(leaf));
    spellings.erase(found);
  }
}

// Whether the side has a safetensors header in the place of that key's.
bool has_header_for(const Side& side, std::string_view key) {
  const std::string_view file = file_of(key);
  if (file.empty()) return side.has_safetensors_weights;
  return std::any_of(
      side.checkpoint.files.begin(), side.checkpoint.files.end(),
      [&](const CheckpointFile& each) { return each.name == file && each.format == "safetensors"; });
}

// A header's pair is compared if both sides have it, or if both have a header of one format to keep it in.
void add_metadata(Side& a, Side& b, Words& notes) {
  const bool all = a.checkpoint.format == "GGUF" && b.checkpoint.format == "GGUF";
  const auto is_pair = [](const Field& field) {
    return field.key != "format" && !field.key.ends_with("/format");
  };
  std::map<std::string, int> sides;
  for (const Side* side : {&a, &b}) {
    for (const Field& field : side->checkpoint.metadata) sides[field.key] |= side == &a ? 1 : 2;
  }
  for (Side* side : {&a, &b}) {
    Words alone;
    for (Field& field : side->checkpoint.metadata) {
      if (!is_pair(field)) continue;
      if (all || sides[field.key] == 3 || (has_header_for(a, field.key) && has_header_for(b, field.key))) {
        add_distinct(side->tree(), join_key(kMetadata, field.key), std::move(field.value));
      } else {
        alone.push_back(field.key);
      }
    }
    if (!alone.empty())
      notes.push_back(
          fmt::format("Not compared, since only {} has this metadata: {}.", side->label, join_some(alone)));
  }
}

// In a weights file, `model.*` means the layers and not the file, which has to be named whole.
bool is_ignored(const std::string& glob, const std::string& key, const Words& weights) {
  const std::string_view file = file_of(key);
  if (!contains(weights, file)) return matches_branch(glob, key);
  const std::string_view literal = std::string_view(glob).substr(0, glob.find_first_of("*?["));
  const bool cuts_the_name = literal.size() > file.rfind('/') + 1 && literal.size() < file.size();
  return matches_branch(glob, lifted(key, weights)) || (!cuts_the_name && matches_branch(glob, key));
}

// Each change becomes a leaf on both sides, which is reported and can be ignored like any other.
std::set<std::string> add_type_changes(Side& a, Side& b, const std::set<std::string>& harmless,
                                       bool any_dtype) {
  std::set<std::string> keys;
  for (TypeChange& change : type_changes(a.checkpoint, b.checkpoint, any_dtype)) {
    if (harmless.contains(change.owner)) continue;
    while (a.tree().contains(change.key) || b.tree().contains(change.key)) change.key += '~';
    a.tree().emplace(change.key, Value(std::move(change.a)));
    b.tree().emplace(change.key, Value(std::move(change.b)));
    keys.insert(std::move(change.key));
  }
  return keys;
}

// Leaves out what the globs match, and the keys in `ignored`.
Words drop_ignored(Side& side_a, Side& side_b, const Words& globs, std::set<std::string> ignored) {
  Tree& a = side_a.tree();
  Tree& b = side_b.tree();
  const Words& weights = side_a.weights;
  for (std::string glob : globs) {
    while (glob.ends_with('/')) glob.pop_back();
    bool used = false;
    for (const Tree* tree : {&a, &b}) {
      for (const auto& [key, leaf] : *tree) {
        if (!is_ignored(glob, key, weights)) continue;
        ignored.insert(key);
        used = true;
      }
    }
    for (const Tree* types : {&side_a.checkpoint.python_types, &side_b.checkpoint.python_types}) {
      used = used || std::any_of(types->begin(), types->end(),
                                 [&](const auto& entry) { return is_ignored(glob, entry.first, weights); });
    }
    if (!used) throw Error("--ignore \"{}\" matches no key; the keys are {}", glob, join_some(keys_of(a)));
  }
  for (const std::string& key : ignored) {
    a.erase(key);
    b.erase(key);
  }
  if (!ignored.empty() && a.empty() && b.empty())
    throw Error("--ignore leaves no key, so nothing would be compared");
  return {ignored.begin(), ignored.end()};
}

// A state dict is copied into a model that has ties of its own. But pickled parameters and an optimizer's
// state are used as they are restored, so an update of one key moves the other.
bool is_used_in_place(const std::string& key, const Tree& types) {
  const std::string* type = find_entry(types, key, kTypeEntry);
  return (type != nullptr && type->starts_with(kParameterType)) ||
         component_of_key(key) == Component::kOptimizer;
}

void compare_ties(Diff& diff, const Tree& types, bool same_ties) {
  std::set<std::string> differing;
  for (const Difference& each : diff.differences) differing.insert(differing.end(), each.key);
  for (const bool in_a : {true, false}) {
    Words pairs;
    for (const auto& [first, second] : in_a ? lost_ties(diff.a, diff.b) : lost_ties(diff.b, diff.a)) {
      if (differing.contains(first) || differing.contains(second) || stored_owner(first) ||
          stored_owner(second))
        continue;
      if (same_ties || (is_used_in_place(first, types) && is_used_in_place(second, types))) {
        diff.differences.push_back(
            {Kind::kTie, second, fmt::format("is tied to {} in {} only", first, in_a ? "A" : "B")});
      } else {
        pairs.push_back(fmt::format("`{}` and `{}`", first, second));
      }
    }
    if (pairs.empty()) continue;
    diff.notes.push_back(fmt::format("Equal, but {} tied in B: {}. --same-ties makes that a difference.",
                                     in_a ? "no longer" : "newly", join_some(pairs)));
  }
}

Differences compare_sides(Diff& diff, const std::set<std::string>& exact, const Tolerance& tolerance,
                          const Meter& meter) {
  Tree exact_a, exact_b;
  for (const std::string& key : exact) {
    exact_a.insert(diff.a.extract(key));
    exact_b.insert(diff.b.extract(key));
  }
  Differences differences = compare(diff.b, diff.a, tolerance, meter);
  if (exact.empty()) return differences;
  std::ranges::move(compare(exact_b, exact_a), back_inserter(differences));
  std::ranges::sort(differences, {}, &Difference::key);
  diff.a.merge(exact_a);
  diff.b.merge(exact_b);
  return differences;
}

// Changes of structure, then non-finite values, then the largest errors. A checksum only follows the rest.
void sort_worst_first(Differences& differences) {
  const auto severity = [](const Difference& each) {
    return std::tuple(each.key.starts_with(kManifestFile), each.kind, !each.tally,
                      !each.tally || each.tally->non_finite == 0, -each.largest);
  };
  std::stable_sort(differences.begin(), differences.end(),
                   [&](const Difference& a, const Difference& b) { return severity(a) < severity(b); });
}

}  // namespace

bool matches_branch(const std::string& glob, std::string_view key) {
  return glob_matches(glob, key) || glob_matches(glob + "[./]*", key);
}

Diff diff_checkpoints(const fs::path& path_a, const fs::path& path_b, const DiffOptions& options,
                      const Meter& meter) {
  Diff diff;
  const auto open = [&](const fs::path& path, const std::optional<std::string>& branch) {
    return options.consolidate ? open_consolidated(path, branch) : Consolidated{open_branch(path, branch)};
  };
  Consolidated opened_a = open(path_a, options.subtree_a);
  Consolidated opened_b = open(path_b, options.subtree_b);
  select_weights(opened_a, opened_b, "A", diff.notes);
  select_weights(opened_b, opened_a, "B", diff.notes);
  Side a = side_of("A", std::move(opened_a.checkpoint), diff.notes);
  Side b = side_of("B", std::move(opened_b.checkpoint), diff.notes);
  align_weights(a, b, diff.notes);
  leave_out_pieces(a, b, diff.notes);
  leave_out_pieces(b, a, diff.notes);
  leave_out_descriptions(a, b, diff.notes);
  leave_out_descriptions(b, a, diff.notes);
  std::set<std::string> harmless = harmless_differences(a.tree(), b.tree());
  const std::set<std::string> retyped = add_type_changes(a, b, harmless, options.any_dtype);
  if (a.checkpoint.joins_with_dots) align_separators(a.tree(), b.tree());
  if (b.checkpoint.joins_with_dots) align_separators(b.tree(), a.tree());
  add_metadata(a, b, diff.notes);
  diff.ignored = drop_ignored(a, b, options.ignore, std::move(harmless));
  diff.a = std::move(a.tree());
  diff.b = std::move(b.tree());

  if (opened_a.is_zero != opened_b.is_zero) {
    const Words ties =
        opened_a.is_zero ? drop_unexported_ties(diff.a, diff.b) : drop_unexported_ties(diff.b, diff.a);
    if (!ties.empty())
      diff.notes.push_back(
          fmt::format("Tied in the ZeRO checkpoint, and stored once in the other: {}.", join_some(ties)));
  }
  const QuantisedPairs quantised = pair_quantised(diff, options.tolerance);

  diff.differences = compare_sides(diff, quantised.exact, options.tolerance, meter);
  for (Difference& each : diff.differences) {
    if (retyped.contains(each.key) && !each.key.ends_with(kModuleEntry)) each.kind = Kind::kType;
  }
  std::erase_if(diff.differences, [&](const Difference& each) {
    const bool is_by_value = quantised.by_value.contains(each.key);
    if (each.kind != Kind::kDtype || !each.tally || !(options.any_dtype || is_by_value)) return false;
    return each.tally->misfits == 0 && is_floating(find_tensor(diff.a, each.key)->dtype) &&
           is_floating(find_tensor(diff.b, each.key)->dtype);
  });
  fold_attributes(diff.differences);
  if (opened_a.is_zero && opened_b.is_zero)
    compare_working_copies(diff, opened_a.working_copies, opened_b.working_copies, options.tolerance);
  compare_ties(diff, a.checkpoint.python_types, options.same_ties);
  diff.explanations = explain(diff.differences, diff.b, diff.a);
  sort_worst_first(diff.differences);
  return diff;
}

}  // namespace ckptcheck
