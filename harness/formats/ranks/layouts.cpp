#include "harness/formats/ranks/layouts.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "harness/formats/json.h"
#include "harness/formats/model_files.h"
#include "harness/formats/ranks/merge.h"
#include "harness/formats/ranks/placement.h"
#include "harness/formats/zero/saves.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// The headers of the pieces in one folder, by the names of their files.
using Pieces = std::map<std::string, std::string>;

// Nothing states a tensor's whole shape, so it is as large as its pieces reach.
Tree joined_pieces(const Checkpoint& folder, const Pieces& pieces) {
  std::vector<RankTree> ranks;
  std::vector<std::map<std::string, ShardPlace>> places;
  std::map<std::string, Shape> wholes;
  for (const auto& [file, header] : pieces) {
    ranks.push_back({std::ssize(ranks), (folder.folder / file).string(), subtree(folder.tree, file)});
    places.emplace_back();
    const Value value = parse_json(header, {ranks.back().file});
    for (const Node& entry : Node(value, ranks.back().file).fields()) {
      const Tensor* tensor = find_tensor(ranks.back().tree, entry.key());
      if (tensor == nullptr) entry.fail("is no tensor of the file");
      ShardPlace& place = places.back()[entry.key()] = {.size = tensor->shape};
      for (const Node& at : entry.at("saved_offsets").items())
        place.start.push_back(at.integer(0, INT64_MAX / 4));
      Shape& whole = wholes.try_emplace(entry.key(), place.size.size(), 0).first->second;
      if (place.start.size() != place.size.size() || whole.size() != place.size.size() ||
          !checked_byte_size(DType::kF32, place.size))
        entry.fail("has not one offset for each dimension");
      for (std::size_t dim = 0; dim < whole.size(); ++dim)
        whole[dim] = std::max(whole[dim], place.start[dim] + place.size[dim]);
    }
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    for (auto& [key, place] : places[i]) {
      place.whole = wholes.at(key);
      ranks[i].tree.emplace(join_key(key, kShardEntry), Value(place.text()));
    }
  }
  return merged_ranks(std::move(ranks));
}

bool has_weights_file(const Checkpoint& folder, const fs::path& inner) {
  return std::ranges::any_of(folder.files, [&](const CheckpointFile& file) {
    return is_weights_file(file.name) && fs::path(file.name).parent_path() == inner;
  });
}

}  // namespace

void join_export_pieces(Checkpoint& folder) {
  std::map<std::string, Pieces> folders;
  for (const auto& [key, value] : folder.metadata) {
    const fs::path file = fs::path(key).parent_path();
    if (key.ends_with("/DCP_SHARDING_INFO") &&
        glob_matches("shard-*-of-*.safetensors", file.filename().string()) &&
        value.as<std::string>() != nullptr)
      folders[file.parent_path().string()][file.string()] = *value.as<std::string>();
  }
  for (const auto& [inner, pieces] : folders) {
    Checkpoint whole;
    try {
      whole.tree = joined_pieces(folder, pieces);
    } catch (const Error&) {
      // A loader takes the model that was joined from them, whatever has become of them since.
      if (!inner.empty() && has_weights_file(folder, fs::path(inner).parent_path())) continue;
      throw;
    }
    for (const auto& [file, header] : pieces) take_branch(folder.tree, file);
    std::erase_if(folder.metadata, [&, &files = pieces](const Field& field) {
      const fs::path key = field.key;
      return files.contains(key.parent_path().string()) &&
             contains({"DCP_SHARDING_INFO", "DCP_VERSION", "format"}, key.filename().string());
    });
    std::erase_if(folder.notes, [prefix = "no index lists " + join_key(inner, "shard-")](
                                    const std::string& note) { return note.starts_with(prefix); });
    folder.take(std::move(whole), inner, "");
  }
}

bool join_numbered_files(Checkpoint& folder) {
  static const RE2 kWorldSize(R"([-_.]?world_?size[-_=]?\d+)");
  static const RE2 kRank(R"((.*?)[-_.]?(?:rank|shard)[-_=]?(\d{1,6})(?:[-_]of[-_]\d+)?(\D*))");
  static const RE2 kLastNumber(R"((.*?)[-_.]?(\d{1,6})(\.\w+))");
  std::set<std::string, std::less<>> sharded;
  for (const auto& [key, leaf] : folder.tree) {
    if (std::string_view(key).substr(key.rfind('/') + 1) == kShardEntry) sharded.emplace(file_of(key));
  }
  std::map<std::string, std::vector<std::pair<std::int64_t, std::string>>> series;
  for (const CheckpointFile& file : folder.files) {
    const std::size_t base = file.name.rfind('/') + 1;
    std::string name = file.name.substr(base), start, end;
    RE2::Replace(&name, kWorldSize, "");
    std::int64_t rank = 0;
    if (RE2::FullMatch(name, kRank, &start, &rank, &end) ||
        RE2::FullMatch(name, kLastNumber, &start, &rank, &end))
      series[file.name.substr(0, base).append(start).append(end)].emplace_back(rank, file.name);
  }
  std::erase_if(series, [&](const auto& each) {
    return std::ranges::none_of(each.second, [&](const auto& file) { return sharded.contains(file.second); });
  });
  for (const auto& [name, members] : series) {
    std::map<std::int64_t, std::string> files;
    for (const auto& [rank, file] : members) {
      if (const auto [other, is_new] = files.emplace(rank, file); !is_new)
        throw Error("{}: is of rank {}, and so is {}; one is left from another save",
                    (folder.folder / file).string(), rank, other->second);
    }
    merge_files(folder, files, name);
  }
  return !series.empty();
}

Checkpoint with_ranks_joined(Checkpoint folder) {
  zero::require_whole_saves(folder, zero::WithoutPartitions::kAllowed);
  join_items(folder);
  join_export_pieces(folder);
  return folder;
}

}  // namespace ckptcheck
