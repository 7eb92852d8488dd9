#include "harness/audit/file_groups.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "harness/formats/model_files.h"
#include "harness/formats/shards.h"
#include "harness/formats/unparsed.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

struct Entry {
  std::string file;
  Name name;

  bool is_json() const { return file.ends_with(".json"); }
  bool is_a_part() const {
    return is_json() || name.role == Role::kState || name.role == Role::kTrainingState;
  }
};

// What save_pretrained writes, and Trainer beside it.
bool is_a_librarys(const std::string& file) {
  return is_weights_file(file) || is_named_like_a_shard(file) ||
         any_glob_matches({"config.json", "adapter_config.json", "training_args.bin", ".metadata", "*.distcp",
                           "random_states_[0-9].pkl", "rng_state_[0-9].pth", "custom_checkpoint_*"},
                          file);
}

// Datasets and caches have the other suffixes more often than checkpoints do.
bool has_a_checkpoints_suffix(const std::string& file) {
  return any_glob_matches(
      {"*.pt", "*.pth", "*.ckpt", "*.safetensors", "*.pt*.tar", "*.keras", "*.weights.h5", "*.msgpack"},
      without_temporary_marks(file));
}

FileGroup alone(const Entry& entry) { return {entry.file, entry.name}; }

FileGroup together(const std::vector<Entry>& entries) {
  const Entry& first = *std::ranges::min_element(
      entries, {}, [](const Entry& each) { return std::pair(each.is_json(), each.name.role); });
  if (entries.size() == 1) return alone(first);
  FileGroup group{first.file, first.name};
  for (const Entry& entry : entries) group.members.push_back(entry.file);
  const bool has_only_json_beside =
      !is_a_librarys(first.file) &&
      std::ranges::count_if(entries, &Entry::is_json) + 1 == std::ssize(entries);
  const bool has_own_path =
      !first.name.save.empty() || first.name.role == Role::kWhole || has_only_json_beside;
  if (!has_own_path) group.path.clear();
  return group;
}

// `entries` have the same numbers and the same words, but for those that say what a file holds.
void split_bucket(std::vector<Entry> entries, std::vector<FileGroup>& groups) {
  const auto has = [&](const auto& test) { return std::ranges::any_of(entries, test); };
  if (!has([](const Entry& each) { return !each.is_json() && each.file != "training_args.bin"; })) return;
  // ckpt_5.pt needs nothing from model_5.pt, which is an export.
  if (has([](const Entry& each) { return each.name.role == Role::kModel && !each.is_json(); })) {
    std::vector<Entry> whole;
    std::erase_if(entries, [&](const Entry& each) {
      if (each.name.role != Role::kWhole || each.is_json() || is_a_librarys(each.file)) return false;
      whole.push_back(each);
      return true;
    });
    split_bucket(std::move(whole), groups);
  }
  const auto describes = [](const Entry& each) {
    return contains({"config.json", "training_args.bin"}, each.file);
  };
  if (!has([&](const Entry& each) { return is_a_librarys(each.file) && !describes(each); }))
    std::erase_if(entries, describes);
  const bool has_two_formats = has([](const Entry& each) {
    return each.file.ends_with(".safetensors") && each.name.role != Role::kModel;
  });
  if (has_two_formats || has([](const Entry& each) { return each.is_a_part() || each.name.has_rank; }))
    return groups.push_back(together(entries));
  for (const Entry& entry : entries) groups.push_back(alone(entry));
}

// ckpt_5.weights.json lists ckpt_5_00000.weights.h5 and those that follow it.
std::vector<FileGroup> take_keras_shards(Words& files) {
  constexpr std::string_view kIndex = ".weights.json", kShard = "_00000.weights.h5";
  std::map<std::string, FileGroup> sets;
  for (const std::string& file : files) {
    if (file.ends_with(kIndex))
      sets[file.substr(0, file.size() - kIndex.size())] = {file, parse_name(file, false), {file}};
  }
  std::erase_if(files, [&](const std::string& file) {
    if (!glob_matches("*_[0-9][0-9][0-9][0-9][0-9].weights.h5", file)) return false;
    const auto set = sets.find(file.substr(0, file.size() - kShard.size()));
    if (set != sets.end()) set->second.members.push_back(file);
    return set != sets.end();
  });
  std::vector<FileGroup> groups;
  for (auto& [stem, group] : sets) {
    if (group.members.size() == 1) continue;
    std::erase(files, group.path);
    groups.push_back(std::move(group));
  }
  return groups;
}

// optim_9.pt without its model_9.pt is an incomplete save in the series of model_8.pt and optim_8.pt.
void place_orphans(std::vector<FileGroup>& groups) {
  std::map<std::string, std::string> series_of_part;
  for (const FileGroup& group : groups) {
    if (group.name.role >= Role::kState) continue;
    for (const std::string& member : group.members)
      series_of_part[parse_name(member, false).series] = group.name.series;
  }
  std::vector<FileGroup> kept;
  for (FileGroup& group : groups) {
    const auto series = series_of_part.find(group.name.series);
    if (series != series_of_part.end() && !group.name.numbers.empty()) {
      group.name.series = series->second;
    } else if (group.name.role == Role::kTrainingState && group.members.empty()) {
      continue;
    }
    kept.push_back(std::move(group));
  }
  groups = std::move(kept);
}

}  // namespace

bool may_be_saved_state(const std::string& file) {
  constexpr std::string_view kFlaxs = "checkpoint_";  // flax.training.checkpoints adds no suffix
  const std::string name = without_temporary_marks(file);
  return has_weights_suffix(name) || (name.starts_with(kFlaxs) && is_digits(name.substr(kFlaxs.size())));
}

std::vector<FileGroup> group_files(const Words& all_files) {
  Words files = all_files;
  std::vector<FileGroup> groups = take_keras_shards(files);
  std::map<std::string, std::vector<Entry>> buckets;
  for (const std::string& file : files) {
    if (!may_be_saved_state(file) && !file.ends_with(".json") && !is_a_librarys(file)) continue;
    Entry entry{file, parse_name(file, false)};
    if (is_a_librarys(file)) {
      entry.name = {
          .series = "model",
          .role = is_weights_file(file) || is_named_like_a_shard(file) ? Role::kModel : Role::kState,
          .likelihood = Likelihood::kSure};
    } else if (entry.name.likelihood == Likelihood::kDoubtful && !has_a_checkpoints_suffix(file)) {
      continue;
    } else if (!has_a_checkpoints_suffix(file) && entry.name.role != Role::kWhole) {
      entry.name.likelihood =
          entry.name.likelihood == Likelihood::kSure ? Likelihood::kLikely : Likelihood::kDoubtful;
    }
    // meta.pkl and train.pt describe a dataset.
    const bool is_stray =
        entry.name.save.empty() && entry.name.likelihood == Likelihood::kDoubtful && !entry.is_a_part();
    if (entry.name.is_temporary || is_stray) {
      if (!entry.is_json()) groups.push_back(alone(entry));
      continue;
    }
    buckets[fmt::format("{}{}", entry.name.save, entry.name.version)].push_back(std::move(entry));
  }
  for (auto& [save, entries] : buckets) split_bucket(std::move(entries), groups);
  place_orphans(groups);
  return groups;
}

}  // namespace ckptcheck::audit
