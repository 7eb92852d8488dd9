#include "harness/compare/diff.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "harness/formats/manifest.h"
#include "harness/formats/model_files.h"
#include "harness/formats/open.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

constexpr std::string_view kMetadata = "__metadata__";

struct Side {
  std::string label;
  Checkpoint checkpoint;
  Words weights;  // the files whose names their keys still start with

  Tree& tree() { return checkpoint.tree; }
};

Side open_side(std::string label, const fs::path& path, const std::optional<std::string>& branch,
               Words& notes) {
  Side side{std::move(label), open_branch(path, branch)};
  side.weights = weights_files(side.tree());
  for (Field& field : side.checkpoint.metadata) field.key = lifted(field.key, side.weights);
  for (const std::string& note : side.checkpoint.notes)
    notes.push_back(fmt::format("In {}, {}.", side.label, note));
  return side;
}

// A model's weights have the same keys whether they are one file, a folder's file, or shards.
void align_weights(Side& a, Side& b, Words& notes) {
  for (Side* side : {&a, &b}) {
    std::erase_if(side->weights, [&](const std::string& file) {
      if (contains((side == &a ? b : a).weights, file)) return false;
      lift(side->tree(), file);
      notes.push_back(fmt::format("In {}, the keys of {} are taken without that name.", side->label, file));
      return true;
    });
  }
}

// A file can hold a folder's weights, but not its config.json.
void leave_out_descriptions(Side& folder, const Side& file, Words& notes) {
  if (!folder.checkpoint.is_folder || file.checkpoint.is_folder) return;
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
    const auto found = flat.contains(key) ? spellings.end() : spellings.find(dotted(key));
    if (found == spellings.end()) continue;
    auto node = nested.extract(key);
    node.key() = *found->second;
    nested.insert(std::move(node));
    spellings.erase(found);
  }
}

// Header pairs that both sides have are compared. Between two GGUF files all are: there they define the
// model.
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
      if (all || sides[field.key] == 3) {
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

bool matches_branch(const std::string& glob, std::string_view key) {
  return glob_matches(glob, key) || glob_matches(glob + "[./]*", key);
}

// In a weights file, `model.*` means the layers and not the file, which has to be named whole.
bool is_ignored(const std::string& glob, const std::string& key, const Words& weights) {
  const std::string_view file = file_of(key);
  if (!contains(weights, file)) return matches_branch(glob, key);
  const std::string_view literal = std::string_view(glob).substr(0, glob.find_first_of("*?["));
  const bool cuts_the_name = literal.size() > file.rfind('/') + 1 && literal.size() < file.size();
  return matches_branch(glob, lifted(key, weights)) || (!cuts_the_name && matches_branch(glob, key));
}

Words drop_ignored(Tree& a, Tree& b, const Words& globs, const Words& weights) {
  std::set<std::string> ignored;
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

void compare_ties(Diff& diff, bool required) {
  std::set<std::string> differing;
  for (const Difference& each : diff.differences) differing.insert(differing.end(), each.key);
  for (const bool in_a : {true, false}) {
    Words pairs;
    for (const auto& [first, second] : in_a ? lost_ties(diff.a, diff.b) : lost_ties(diff.b, diff.a)) {
      if (differing.contains(first) || differing.contains(second)) continue;
      pairs.push_back(fmt::format("`{}` and `{}`", first, second));
      if (required)
        diff.differences.push_back(
            {Kind::kTie, second, fmt::format("is tied to {} in {} only", first, in_a ? "A" : "B")});
    }
    if (required || pairs.empty()) continue;
    diff.notes.push_back(fmt::format("Equal, but {} tied in B: {}. --same-ties makes that a difference.",
                                     in_a ? "no longer" : "newly", join_some(pairs)));
  }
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

Diff diff_checkpoints(const fs::path& path_a, const fs::path& path_b, const DiffOptions& options,
                      const Meter& meter) {
  Diff diff;
  Side a = open_side("A", path_a, options.subtree_a, diff.notes);
  Side b = open_side("B", path_b, options.subtree_b, diff.notes);
  align_weights(a, b, diff.notes);
  leave_out_descriptions(a, b, diff.notes);
  leave_out_descriptions(b, a, diff.notes);
  if (a.checkpoint.joins_with_dots) align_separators(a.tree(), b.tree());
  if (b.checkpoint.joins_with_dots) align_separators(b.tree(), a.tree());
  add_metadata(a, b, diff.notes);
  diff.a = std::move(a.tree());
  diff.b = std::move(b.tree());
  diff.ignored = drop_ignored(diff.a, diff.b, options.ignore, a.weights);

  diff.differences = compare(diff.b, diff.a, options.tolerance, meter);
  if (options.any_dtype) {
    std::erase_if(diff.differences, [&](const Difference& each) {
      return each.kind == Kind::kDtype && each.tally && each.tally->misfits == 0 &&
             is_floating(find_tensor(diff.a, each.key)->dtype) &&
             is_floating(find_tensor(diff.b, each.key)->dtype);
    });
  }
  compare_ties(diff, options.same_ties);
  diff.explanations = explain(diff.differences, diff.b, diff.a);
  sort_worst_first(diff.differences);
  return diff;
}

}  // namespace ckptcheck
