#include "harness/inspect/ranks.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/formats/ranks/layouts.h"
#include "harness/formats/zero/saves.h"
#include "harness/inspect/inventory.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// The files or folders whose names differ only in one number.
struct Series {
  std::string before, after;  // the path around that number
  std::size_t width = 0;      // the fewest digits that it is written with
  std::set<std::int64_t> ranks;

  std::string name(std::int64_t rank) const { return fmt::format("{}{:0{}}{}", before, rank, width, after); }
  std::string first() const { return name(*ranks.begin()); }
  std::int64_t end() const { return *ranks.rbegin() + 1; }
};

// Each matches a name up to the end of a rank, which is its group.
const std::array<RE2, 4>& rank_patterns() {
  static const std::array<RE2, 4> kPatterns{
      RE2(R"((?i)(?:^|[^a-z])(?:rank|shard)[-_=]?(\d+))"), RE2(R"(^mp_rank_\d+_(\d+)$)"),
      RE2(R"(^(?:rng_state_|random_states_|consolidated\.)(\d+))"), RE2(R"((\d+)[-_]of[-_]\d+)")};
  return kPatterns;
}

std::vector<Series> series_in(const Checkpoint& checkpoint) {
  std::map<std::pair<std::string, std::string>, Series> found;
  for (const CheckpointFile& file : checkpoint.files) {
    // Logs, and samples of an evaluation, are often written by some ranks only.
    if (!file.suspect && (file.unread || file.format == kBytesFormat || file.format == "JSON")) continue;
    for (std::string path = file.name; !path.empty(); path = parent_of(path)) {
      const std::string_view own = last_part_of(path);
      for (const RE2& pattern : rank_patterns()) {
        re2::StringPiece rest(own.data(), own.size());
        for (re2::StringPiece digits; RE2::FindAndConsume(&rest, pattern, &digits);) {
          if (digits.size() > 6) continue;
          const auto at = static_cast<std::size_t>(digits.data() - path.data());
          const std::pair around(path.substr(0, at), path.substr(at + digits.size()));
          Series& series =
              found.try_emplace(around, Series{around.first, around.second, digits.size()}).first->second;
          series.width = std::min(series.width, digits.size());
          series.ranks.insert(std::stoll(path.substr(at, digits.size())));
        }
      }
    }
  }
  std::vector<Series> all;
  all.reserve(found.size());
  for (auto& [around, series] : found) all.push_back(std::move(series));
  return all;
}

// How many ranks there should be, and who says so.
struct Count {
  std::int64_t ranks = 0;
  std::string source;
};

Count count_at(const Tree& tree, const Words& keys) {
  for (const std::string& key : keys) {
    const Value* value = find_value(tree, key);
    if (value != nullptr && value->as<std::int64_t>() != nullptr) return {*value->as<std::int64_t>(), key};
  }
  return {};
}

Words files_like(const Checkpoint& checkpoint, const std::string& folder, std::string_view glob) {
  Words files;
  for (const CheckpointFile& file : checkpoint.files) {
    if (glob_matches(glob, last_part_of(file.name)) && parent_of(file.name) == folder)
      files.push_back(file.name);
  }
  return files;
}

Count stated_count(const Checkpoint& checkpoint, const Series& series) {
  static const RE2 kTotal(R"(^[-_]of[-_](\d{1,6}))");
  static const RE2 kWorldSize(R"(world_?size[-_=]?(\d{1,6}))");
  const std::string first = series.first();
  const std::string folder = parent_of(first);
  if (std::int64_t total = 0; RE2::PartialMatch(series.after, kTotal, &total) ||
                              RE2::PartialMatch(std::string(last_part_of(first)), kWorldSize, &total))
    return {total, "their name"};
  const auto in_model_states = [&](Words keys, std::string_view key) {
    keys.push_back(join_key(first, key));
    for (const std::string& file : files_like(checkpoint, folder, "*model_states.pt"))
      keys.push_back(join_key(file, key));
    return count_at(checkpoint.tree, keys);
  };
  if (series.before.ends_with("zero_pp_rank_")) {
    const std::string key = first + "/optimizer_state_dict/partition_count";
    return in_model_states({key, key + "/0"}, "dp_world_size");
  }
  if (series.before.ends_with("mp_rank_")) return in_model_states({}, "mp_world_size");
  if (series.before.ends_with("rng_state_"))
    return count_at(checkpoint.tree, {join_key(folder, "training_args.bin/distributed_state/num_processes")});
  // Where the first rank saves for all, its file is alone whatever the world size.
  return series.end() > 1 ? count_at(checkpoint.tree, {first + "/world_size"}) : Count{};
}

// rank_8 and rank_16 are the sizes of low-rank adapters.
bool counts_processes(const Series& series) {
  if (series.ranks.contains(0) || !any_glob_matches({"*rank", "*rank[-_=]"}, series.before) ||
      any_glob_matches({"*[mp]p_rank_"}, series.before))
    return true;
  const std::string name(last_part_of(series.first()));
  return !any_glob_matches({"*[Ll]o[Rr][Aa]*", "*adapter*", "*low_rank*"}, name) &&
         (series.end() <= 4 || std::any_of(series.ranks.begin(), series.ranks.end(),
                                           [](std::int64_t rank) { return rank > 2 && rank % 2 != 0; }));
}

// A model that is split three ways cannot belong to four ranks' optimizer files; one split two ways can.
Count count_of_siblings(const Series& series, const std::vector<Series>& all) {
  const auto is_plain = [](const Series& each) {
    return any_glob_matches({"*rank", "*rank[-_=]"}, each.before) && !each.before.ends_with("p_rank_") &&
           each.ranks.contains(0);
  };
  if (!is_plain(series)) return {};
  for (const Series& other : all) {
    if (other.end() > series.end() && other.end() % series.end() != 0 && other.after == series.after &&
        is_plain(other) && parent_of(other.before) == parent_of(series.before))
      return {other.end(), other.name(other.end() - 1)};
  }
  return {};
}

[[noreturn]] void fail_missing(const Checkpoint& checkpoint, const std::string& name, std::string_view more,
                               const std::string& reason) {
  throw Error("{}: the shard is missing{}, although {}; the save or its copy did not finish",
              (checkpoint.folder / name).string(), more, reason);
}

// Such as epoch_3_of_10, the best models in their order, or rng_state_1000 of a step.
bool counts_something_else(const Series& series) {
  static const RE2 kCounter(
      R"((?i)(epoch|step|iter|iteration|fold|round|trial|seed|run|(best|top)[-_]rank)[-_=]?$)");
  constexpr std::int64_t kFewRanks = 8;
  if (any_glob_matches({"*rng_state_", "*random_states_"}, series.before))
    return *series.ranks.begin() > kFewRanks;
  return RE2::PartialMatch(series.before, kCounter);
}

void require_whole(const Checkpoint& checkpoint, const Series& series, const std::vector<Series>& all) {
  if (counts_something_else(series)) return;
  Count count = stated_count(checkpoint, series);
  if (count.ranks == 0 && !counts_processes(series)) return;
  if (count.ranks == 0) count = count_of_siblings(series, all);
  // Shards may be counted from 1, and ranks never are.
  const bool is_rank = !any_glob_matches({"[-_]of[-_]*"}, series.after) &&
                       !any_glob_matches({"*hard", "*hard[-_=]"}, series.before);
  const std::int64_t start =
      is_rank || glob_matches("*rank*", last_part_of(series.before)) || series.ranks.contains(0) ? 0 : 1;
  const std::int64_t end = std::max(series.end(), start + std::min<std::int64_t>(count.ranks, 1'000'000));
  Words missing;
  for (std::int64_t rank = start; rank < end; ++rank) {
    if (!series.ranks.contains(rank)) missing.push_back(series.name(rank));
  }
  if (missing.empty()) return;
  const std::string first = missing.front();
  missing.erase(missing.begin());
  for (std::string& name : missing) name = std::string(last_part_of(name));
  fail_missing(checkpoint, first, missing.empty() ? "" : fmt::format(" (as well as {})", join_some(missing)),
               start + count.ranks == end
                   ? fmt::format("there are {} according to {}", count.ranks, count.source)
                   : fmt::format("{} is there", last_part_of(series.name(end - 1))));
}

// DeepSpeed loads the model's file and the optimizer's partitions together.
void require_both_halves(const Checkpoint& checkpoint) {
  std::map<std::string, std::pair<std::string, std::string>> folders;
  for (const CheckpointFile& file : checkpoint.files) {
    const std::string_view own = last_part_of(file.name);
    if (glob_matches("*mp_rank_*_model_states.pt", own)) folders[parent_of(file.name)].first = file.name;
    if (glob_matches("*zero_pp_rank_*_optim_states.pt", own))
      folders[parent_of(file.name)].second = file.name;
  }
  for (const auto& [folder, halves] : folders) {
    const auto& [model, optimizer] = halves;
    if (model.empty()) {
      const Count stage = count_at(checkpoint.tree, {optimizer + "/optimizer_state_dict/zero_stage"});
      fail_missing(checkpoint,
                   join_key(folder, stage.ranks == 3 ? "zero_pp_rank_0_mp_rank_00_model_states.pt"
                                                     : "mp_rank_00_model_states.pt"),
                   "", fmt::format("{} is there", last_part_of(optimizer)));
    }
    const Count stage = count_at(checkpoint.tree, {model + "/ds_config/zero_optimization/stage"});
    if (optimizer.empty() && stage.ranks > 0)
      fail_missing(checkpoint, join_key(folder, "zero_pp_rank_0_mp_rank_00_optim_states.pt"), "",
                   fmt::format("{} was saved at ZeRO stage {}", last_part_of(model), stage.ranks));
  }
}

// In torchtitan's layout each rank loads ITEM_RANK.pt. The metadata is left in the tree if an item was not
// joined.
void require_every_item(const Checkpoint& checkpoint) {
  static const RE2 kItem(R"((.+_)(\d{1,6})\.pt)");
  std::set<std::string_view> present;
  for (const CheckpointFile& file : checkpoint.files) present.insert(file.name);
  std::set<std::string> items;
  for (const CheckpointFile& file : checkpoint.files) {
    const std::string metadata = join_key(parent_of(file.name), "metadata.pkl");
    const Count count = count_at(checkpoint.tree, {metadata + "/world_size"});
    std::string start;
    std::int64_t own = 0;
    if (count.ranks == 0 || !lists_items(checkpoint.tree, metadata) ||
        !RE2::FullMatch(file.name, kItem, &start, &own) || own >= count.ranks || !items.insert(start).second)
      continue;
    for (std::int64_t rank = 0; rank < count.ranks; ++rank) {
      if (const std::string name = fmt::format("{}{}.pt", start, rank); !present.contains(name))
        fail_missing(checkpoint, name, "",
                     fmt::format("there are {} according to {}", count.ranks, count.source));
    }
  }
}

// Whether a file or a folder is what a pointer means by a name, or by the number of a step.
bool is_named(std::string_view entry, const std::string& target) {
  if (entry == target || entry.starts_with(target + ".")) return true;
  return is_digits(target) &&
         RE2::PartialMatch(std::string(entry), RE2(fmt::format(R"((^|\D)0*{}(\D|$))", target)));
}

void require_target(const Checkpoint& checkpoint, const CheckpointFile& pointer) {
  const Tensor* leaf = find_tensor(checkpoint.tree, pointer.name);
  if (leaf == nullptr || !leaf->opaque || pointer.bytes > 4096) return;
  const std::string path = (checkpoint.folder / pointer.name).string();
  if (pointer.bytes == 0) throw Error("{}: the file is empty; its save did not finish", path);
  std::string target;
  static const RE2 kOneName(R"(\s*(?:[^\n]*/)?([^\s/]+)/?\s*)");
  if (!RE2::FullMatch(read_file(path), kOneName, &target)) return;
  const std::string folder = parent_of(pointer.name);
  for (const CheckpointFile& file : checkpoint.files) {
    if (!folder.empty() && !file.name.starts_with(folder + "/")) continue;
    // A step's number is looked for beside the pointer only, since the ranks below have numbers too.
    for (std::string entry = file.name; entry != folder; entry = parent_of(entry)) {
      if ((!is_digits(target) || parent_of(entry) == folder) && is_named(last_part_of(entry), target)) return;
    }
  }
  throw Error("{}: names \"{}\", which is missing or empty; the save or its copy did not finish", path,
              printable(target));
}

}  // namespace

void require_all_ranks(const Checkpoint& checkpoint) {
  if (!checkpoint.is_folder) return;
  zero::require_whole_saves(checkpoint, zero::WithoutPartitions::kRefused);
  require_every_item(checkpoint);
  const std::vector<Series> all = series_in(checkpoint);
  for (const Series& series : all) require_whole(checkpoint, series, all);
  require_both_halves(checkpoint);
  static const Words kPointers{"latest", "latest.txt", "latest_checkpointed_iteration.txt",
                               "last_checkpoint"};
  for (const CheckpointFile& file : checkpoint.files) {
    if (contains(kPointers, last_part_of(file.name))) require_target(checkpoint, file);
  }
}

}  // namespace ckptcheck
