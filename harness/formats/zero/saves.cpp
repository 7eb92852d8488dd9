#include "harness/formats/zero/saves.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

namespace ckptcheck::zero {
namespace {

constexpr std::int64_t kMostRanks = 1'000'000;
constexpr std::size_t kMostNamed = 16;

std::int64_t count_at(const Tree& tree, const std::string& key) {
  const auto found = tree.find(key);
  const Value* value = found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
  const auto* count = value != nullptr ? value->as<std::int64_t>() : nullptr;
  return count != nullptr ? std::clamp<std::int64_t>(*count, 0, kMostRanks) : 0;
}

bool has_branch(const Tree& tree, const std::string& key) {
  const auto first = tree.lower_bound(key + "/");
  return first != tree.end() && first->first.starts_with(key + "/");
}

std::string first_file(const std::map<std::int64_t, RankFiles>& files) {
  return files.empty() ? "" : files.begin()->second.begin()->second;
}

bool has(const std::map<std::int64_t, RankFiles>& files, std::int64_t model_rank, std::int64_t rank) {
  return files.contains(model_rank) && files.at(model_rank).contains(rank);
}

// Under sequence parallelism the second number in a name is not a rank of its own, so each first number
// occurs once.
bool has_each_rank_once(const Save& save, std::int64_t ranks) {
  std::multiset<std::int64_t> seen;
  for (const auto& [model_rank, files] : save.optimizers) {
    for (const auto& [rank, name] : files) seen.insert(rank);
  }
  return save.optimizers.size() > 1 && std::ssize(seen) == ranks &&
         std::ranges::adjacent_find(seen) == seen.end() && *seen.rbegin() == ranks - 1;
}

}  // namespace

std::vector<Save> saves_in(const Checkpoint& folder) {
  static const RE2 kOptimizer(R"((?:bf16_)?zero_pp_rank_(\d{1,6})_mp_rank_(\d{1,6})_optim_states\.pt)");
  static const RE2 kModel(R"((?:zero_pp_rank_(\d{1,6})_)?mp_rank_(\d{1,6})_model_states\.pt)");
  std::map<std::string, Save> saves;
  for (const CheckpointFile& file : folder.files) {
    if (!file.name.ends_with("_states.pt")) continue;
    const fs::path path = file.name;
    std::string rank;
    std::int64_t model_rank = 0;
    const bool is_optimizer = RE2::FullMatch(path.filename().string(), kOptimizer, &rank, &model_rank);
    if (!is_optimizer && !RE2::FullMatch(path.filename().string(), kModel, &rank, &model_rank)) continue;
    Save& save = saves[path.parent_path().string()];
    save.folder = path.parent_path().string();
    (is_optimizer ? save.optimizers : save.models)[model_rank][std::stoll("0" + rank)] = file.name;
  }
  std::vector<Save> found;
  for (auto& [name, save] : saves) {
    if (!save.optimizers.empty() || has_branch(folder.tree, first_file(save.models) + "/param_shapes"))
      found.push_back(std::move(save));
  }
  return found;
}

std::pair<std::int64_t, std::string> stated_ranks(const Checkpoint& folder, const Save& save) {
  // Stages 1 and 2 have a count for each group. That of a group of experts is smaller.
  const std::string key = first_file(save.optimizers) + "/optimizer_state_dict/partition_count";
  std::int64_t ranks = count_at(folder.tree, key);
  for (int group = 0; folder.tree.contains(fmt::format("{}/{}", key, group)); ++group)
    ranks = std::max(ranks, count_at(folder.tree, fmt::format("{}/{}", key, group)));
  if (ranks > 0) return {ranks, key};
  const std::string size = first_file(save.models) + "/dp_world_size";
  return {count_at(folder.tree, size), size};
}

void require_all_files(const Checkpoint& folder, const Save& save) {
  const std::string optimizer = first_file(save.optimizers);
  const std::string model = first_file(save.models);
  const auto [stated, source] = stated_ranks(folder, save);
  std::int64_t ranks = std::max<std::int64_t>(stated, 1);
  std::int64_t model_ranks = count_at(folder.tree, model + "/mp_world_size");
  for (const auto* kind : {&save.optimizers, &save.models}) {
    for (const auto& [model_rank, files] : *kind) {
      model_ranks = std::max(model_ranks, model_rank + 1);
      ranks = std::max(ranks, files.rbegin()->first + 1);
    }
  }
  const bool is_stage_three = fs::path(model).filename().string().starts_with("zero_") ||
                              has_branch(folder.tree, optimizer + "/optimizer_state_dict/fp32_flat_groups");
  const auto bf16 = folder.tree.find(model + "/ds_config/bf16/enabled");
  const bool is_bf16 = optimizer.empty() ? bf16 != folder.tree.end() && show(bf16->second) == "true"
                                         : fs::path(optimizer).filename().string().starts_with("bf16_");
  Words missing;
  for (std::int64_t at = 0; at < model_ranks * ranks && std::ssize(missing) < kMostRanks; ++at) {
    const auto [model_rank, rank] = std::pair(at / ranks, at % ranks);
    const std::string start = fmt::format("zero_pp_rank_{}_", rank);
    const std::string middle = fmt::format("mp_rank_{:02}_", model_rank);
    if (!has(save.optimizers, model_rank, rank))
      missing.push_back(fmt::format("{}{}{}optim_states.pt", is_bf16 ? "bf16_" : "", start, middle));
    if ((is_stage_three || rank == 0) && !has(save.models, model_rank, rank))
      missing.push_back(fmt::format("{}{}model_states.pt", is_stage_three ? start : "", middle));
  }
  if (missing.empty()) return;
  const Words others(missing.begin() + 1, missing.end());
  throw Error("{}: the shard is missing{}, although {}; the save or its copy did not finish",
              (folder.folder / join_key(save.folder, missing[0])).string(),
              others.empty() ? "" : fmt::format(" (as well as {})", join_some(others, kMostNamed)),
              stated == ranks && model_ranks == 1
                  ? fmt::format("the save has {} according to {}", counted(stated, "rank"), source)
                  : "other files of its save are there");
}

void require_whole_saves(const Checkpoint& folder, WithoutPartitions without) {
  for (const Save& save : saves_in(folder)) {
    if (save.optimizers.empty() && without == WithoutPartitions::kAllowed) continue;
    if (!has_each_rank_once(save, stated_ranks(folder, save).first)) require_all_files(folder, save);
  }
}

}  // namespace ckptcheck::zero
