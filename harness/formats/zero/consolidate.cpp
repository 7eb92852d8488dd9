#include "harness/formats/zero/consolidate.h"

#include <algorithm>

#include "harness/formats/model_files.h"
#include "harness/formats/open.h"
#include "harness/formats/python_types.h"
#include "harness/formats/ranks/layouts.h"
#include "harness/formats/store.h"
#include "harness/formats/zero/partitions.h"
#include "harness/formats/zero/saves.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

using zero::Parameter;

// The ranks' model files, which say what the flat vectors hold.
class ModelFiles {
 public:
  ModelFiles(Checkpoint& folder, const zero::RankFiles& files) {
    for (const auto& [rank, name] : files) {
      ranks_.push_back({rank, (folder.folder / name).string(), take_branch(folder.tree, name)});
      Tree types = take_branch(folder.python_types, name);
      if (rank == 0) types_ = std::move(types);
      const auto steps = [](const RankTree& each) {
        return each.tree.contains("global_steps") ? show(each.tree.at("global_steps")) : "none";
      };
      if (steps(ranks_.back()) != steps(ranks_[0]))
        throw Error("{}: global_steps: is {}, but the first rank's is {}; the file is of another save",
                    ranks_.back().file, steps(ranks_.back()), steps(ranks_[0]));
    }
  }

  zero::Groups groups() const {
    zero::Groups groups;
    const auto key = [&] { return fmt::format("param_shapes/{}", groups.size()); };
    while (groups.empty() || types_.contains(join_key(key(), kTypeEntry)))
      groups.push_back(parameters_at(key()));
    return groups;
  }

  // Puts whole tensors in the place of the model's own, and merges what else the ranks hold.
  Consolidated with(zero::Unpartitioned whole) && {
    Consolidated result{.is_zero = true};
    Tree& weights = whole.weights;
    add_frozen(weights, whole.is_stage_three);
    for (const auto& [alias, leaf] : subtree(first(), "shared_params")) {
      const auto* name =
          std::holds_alternative<Value>(leaf) ? std::get<Value>(leaf).as<std::string>() : nullptr;
      if (name != nullptr && weights.contains(*name)) weights.emplace(alias, weights.at(*name));
    }
    for (auto& [name, leaf] : weights) {
      const std::string key = join_key(kZeroWeights, name);
      const Tensor* copy = find_tensor(first(), key);
      if (copy != nullptr && !whole.is_stage_three) result.working_copies.emplace(key, *copy);
      for (RankTree& rank : ranks_) rank.tree.erase(key);
      result.checkpoint.tree.emplace(key, std::move(leaf));
    }
    note_placeholders(whole.is_stage_three, whole.notes);
    drop_layout();
    Checkpoint& checkpoint = result.checkpoint;
    // Stage 3 does not save this setting, and metadata is compared only if both sides have it.
    if (auto clip = whole.optimizer.find("clip_grad");
        clip != whole.optimizer.end() && std::holds_alternative<Value>(clip->second)) {
      checkpoint.metadata.push_back({clip->first, std::get<Value>(clip->second)});
      whole.optimizer.erase(clip);
    }
    checkpoint.take({.tree = merged_ranks(std::move(ranks_)), .python_types = std::move(types_)}, "", "");
    checkpoint.take({.tree = std::move(whole.optimizer), .notes = std::move(whole.notes)}, "optimizer", "");
    return result;
  }

 private:
  const Tree& first() const { return ranks_[0].tree; }

  [[noreturn]] void fail(std::string_view key, std::string_view cause) const {
    throw Error("{}: {}: {}, so the partitions cannot be cut into parameters", ranks_[0].file, key, cause);
  }

  Shape shape_at(const std::string& key) const {
    const Tree sizes = subtree(first(), key);
    if (sizes.size() == 1 && sizes.contains("") && show(sizes.at("")) == "[]") return {};
    Shape shape;
    while (shape.size() < sizes.size()) {
      const auto found = sizes.find(std::to_string(shape.size()));
      const Value* size = found != sizes.end() ? std::get_if<Value>(&found->second) : nullptr;
      if (size == nullptr || size->as<std::int64_t>() == nullptr) fail(key, "is not a shape");
      shape.push_back(*size->as<std::int64_t>());
    }
    if (sizes.empty() || !checked_byte_size(DType::kC128, shape)) fail(key, "is not a shape");
    return shape;
  }

  std::vector<Parameter> parameters_at(const std::string& key) const {
    const auto order = types_.find(join_key(key, kOrderEntry));
    if (order == types_.end()) fail(key, "is missing, or is not an OrderedDict");
    std::vector<Parameter> parameters;
    for (const Value& entry : *std::get<Value>(order->second).as<Value::List>()) {
      const std::string& quoted = *entry.as<std::string>();
      if (quoted.size() < 3 || !quoted.starts_with('\'')) fail(key, "has a key that is not a name");
      const std::string name = quoted.substr(1, quoted.size() - 2);
      parameters.push_back({name, shape_at(join_key(key, name))});
    }
    return parameters;
  }

  // Before stage 3, the model's own state has them whole.
  void add_frozen(Tree& weights, bool is_stage_three) const {
    if (!is_stage_three || !types_.contains(join_key("frozen_param_shapes", kTypeEntry))) return;
    for (const auto& [name, shape] : parameters_at("frozen_param_shapes"))
      weights.emplace(name, zero::gathered(ranks_, join_key("frozen_param_fragments", name), shape));
  }

  void note_placeholders(bool is_stage_three, Words& notes) const {
    Words hollow;
    for (const auto& [name, leaf] : subtree(first(), kZeroWeights)) {
      const auto* tensor = std::get_if<Tensor>(&leaf);
      if (is_stage_three && tensor != nullptr && tensor->shape == Shape{0}) hollow.push_back(name);
    }
    if (!hollow.empty()) notes.push_back(fmt::format("no file holds any element of {}", join_some(hollow)));
  }

  void drop_layout() {
    static const Words kLayout{"buffer_names",
                               "param_shapes",
                               "frozen_param_shapes",
                               "frozen_param_fragments",
                               "shared_params",
                               "dp_world_size",
                               "mp_world_size",
                               "checkpoint_parallel_dimensions",
                               "universal_checkpoint_info",
                               "ds_config",
                               "ds_version"};
    for (RankTree& rank : ranks_) {
      for (const std::string& key : kLayout) take_branch(rank.tree, key);
      if (const auto none = rank.tree.find("optimizer");
          none != rank.tree.end() && show(none->second) == "null")
        rank.tree.erase(none);
    }
    for (const std::string& key : kLayout) take_branch(types_, key);
    take_branch(types_, kZeroWeights);
  }

  std::vector<RankTree> ranks_;
  Tree types_;
};

Consolidated one_model_rank(Checkpoint& folder, const zero::RankFiles& models,
                            const zero::RankFiles& optimizers) {
  ModelFiles model(folder, models);
  std::vector<RankTree> ranks;
  for (const auto& [rank, name] : optimizers) {
    Tree file = take_branch(folder.tree, name);
    take_branch(folder.python_types, name);
    ranks.push_back({rank, (folder.folder / name).string(), take_branch(file, "optimizer_state_dict")});
    take_branch(file, "ds_config");
    file.erase("ds_version");
    for (auto& [key, leaf] : file) add_distinct(ranks.back().tree, key, std::move(leaf));
  }
  zero::Unpartitioned whole = zero::unpartitioned(std::move(ranks), model.groups());
  return std::move(model).with(std::move(whole));
}

std::optional<std::string> latest_tag(const fs::path& folder) {
  if (!is_present(folder / "latest") || is_folder(folder / "latest")) return std::nullopt;
  std::string tag = Region::of_file(folder / "latest").start(4096);
  tag.erase(tag.find_last_not_of(" \t\r\n/") + 1);
  return tag;
}

// The one that DeepSpeed would load.
const zero::Save& chosen_save(const fs::path& path, const std::vector<zero::Save>& saves,
                              const std::optional<std::string>& tag) {
  if (tag) {
    const auto named = std::ranges::find(saves, *tag, &zero::Save::folder);
    if (named != saves.end()) return *named;
    throw Error("{}: names \"{}\", which is missing or holds no ZeRO checkpoint", (path / "latest").string(),
                printable(shortened(*tag, 80)));
  }
  if (saves.size() == 1) return saves[0];
  Words names;
  for (const zero::Save& save : saves) names.push_back(save.folder);
  throw Error("{}: holds several ZeRO checkpoints, and no file `latest`; give one of {}", path.string(),
              join_some(names));
}

// Earlier saves are not opened, so one that is damaged does no harm.
std::set<std::string> earlier_tags(const fs::path& path, const std::optional<std::string>& tag) {
  std::set<std::string> names;
  if (!tag || !is_folder(path / *tag)) return names;
  for (const fs::path& entry : entries_now(path)) {
    const std::string name = entry.filename().string();
    if (name != *tag &&
        (is_present(entry / "mp_rank_00_model_states.pt") ||
         is_present(entry / "zero_pp_rank_0_mp_rank_00_model_states.pt") || name.starts_with("global_step")))
      names.insert(name);
  }
  return names;
}

Consolidated consolidated(Checkpoint folder, const zero::Save& save) {
  zero::require_all_files(folder, save);
  Consolidated result{.is_zero = true};
  Checkpoint whole;
  const bool is_split = save.optimizers.size() > 1;
  for (const auto& [rank, optimizers] : save.optimizers) {
    Consolidated part = one_model_rank(folder, save.models.at(rank), optimizers);
    const std::string prefix = is_split ? fmt::format("mp_rank_{:02}", rank) : "";
    add_tree(result.working_copies, prefix, part.working_copies);
    whole.take(std::move(part.checkpoint), prefix, prefix);
  }
  // What else lies in the tag's folder, such as a pipeline's layers, is named without the tag.
  if (!save.folder.empty())
    whole.take({.tree = take_branch(folder.tree, save.folder),
                .python_types = take_branch(folder.python_types, save.folder)},
               "", "");
  for (const char* name : {"latest", "zero_to_fp32.py", "zero_to_torch.py"})
    folder.tree.erase(join_key(fs::path(save.folder).parent_path().string(), name));
  folder.take(std::move(whole), "", "");
  folder.format = "DeepSpeed ZeRO";
  folder.notes.emplace_back("ds_config and the layout of the partitions are left out");
  if (is_split)
    folder.notes.emplace_back("each model-parallel rank is consolidated by itself, under mp_rank_NN");
  result.checkpoint = std::move(folder);
  return result;
}

}  // namespace

void Consolidated::select(const std::string& key) {
  checkpoint.python_types = select_python_types(std::move(checkpoint.python_types), checkpoint.tree, key);
  checkpoint.tree = select_subtree(std::move(checkpoint.tree), key, checkpoint.folder.string());
  checkpoint.metadata.clear();
  checkpoint.is_folder = false;
  checkpoint.is_branch = true;
  const std::string start = key.substr(0, key.find_last_not_of("./") + 1);
  Tree kept;
  for (auto& [name, leaf] : working_copies) {
    if (start.empty() || name == start || name.starts_with(start + "/") || name.starts_with(start + "."))
      kept.emplace(start.empty() ? name : name.substr(std::min(name.size(), start.size() + 1)),
                   std::move(leaf));
  }
  working_copies = std::move(kept);
}

Consolidated open_consolidated(const fs::path& path, const std::optional<std::string>& branch) {
  const auto as_it_is = [&] { return Consolidated{open_branch(path, branch)}; };
  if (!is_folder(path)) return as_it_is();
  const auto tag = latest_tag(path);
  const std::set<std::string> earlier = earlier_tags(path, tag);
  Consolidated result{open_checkpoint(path, earlier)};
  try {
    if (const std::vector<zero::Save> saves = zero::saves_in(result.checkpoint); !saves.empty()) {
      result = consolidated(std::move(result.checkpoint), chosen_save(path, saves, tag));
      if (!earlier.empty())
        result.checkpoint.notes.push_back(
            fmt::format("`latest` names {}, so {} left out", *tag,
                        join_some({earlier.begin(), earlier.end()}) + (earlier.size() > 1 ? " are" : " is")));
    } else if (!earlier.empty() || !join_numbered_files(result.checkpoint)) {
      return branch || !earlier.empty() ? as_it_is() : std::move(result);
    }
  } catch (const LimitError& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
  if (branch) result.select(*branch);
  return result;
}

}  // namespace ckptcheck
