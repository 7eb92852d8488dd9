#include "reference_impl/train/checkpoint.h"

#include <set>

#include "harness/formats/json.h"
#include "harness/formats/manifest.h"
#include "harness/formats/safetensors.h"
#include "reference_impl/train/commit.h"

namespace ckptcheck::reference {
namespace {

void require_folder(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  throw Error("{}: {}", folder.string(),
              fs::exists(folder) ? "expected a folder, not a file" : "no such folder");
}

void verify(const fs::path& folder, const Words& names) {
  const Manifest manifest = read_manifest(folder);
  for (const std::string& name : names) verify_file(folder, manifest, name);
}

Tree read_shards(const fs::path& index_path) {
  const Value index = read_json(index_path);
  std::set<std::string> shards;
  for (const Node& entry : Node(index, index_path.string()).at("weight_map").fields()) {
    if (fs::path(entry.text()).has_parent_path()) entry.fail("names a file outside the folder");
    shards.insert(entry.text());
  }
  Tree weights;
  for (const std::string& shard : shards) {
    for (auto& [key, tensor] : read_safetensors(index_path.parent_path() / shard)) {
      if (!weights.emplace(key, tensor).second)
        throw Error("{}: two shards hold \"{}\"", index_path.string(), key);
    }
  }
  return weights;
}

}  // namespace

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder) {
  FolderWriter writer(folder);
  writer.add(kConfigFile, to_json(checkpoint.config, 2) + "\n");
  writer.add(kWeightsFile, [&](const ByteSink& sink) { write_safetensors(checkpoint.weights, sink); });
  writer.add(kOptimizerFile, [&](const ByteSink& sink) { write_safetensors(checkpoint.optimizer, sink); });
  writer.add(kStateFile, to_json(checkpoint.state, 2) + "\n");
  writer.commit();
}

Checkpoint read_checkpoint(const fs::path& folder) {
  require_folder(folder);
  verify(folder, {kConfigFile, kWeightsFile, kOptimizerFile, kStateFile});
  return {folder, read_json(folder / kConfigFile), read_safetensors(folder / kWeightsFile),
          read_safetensors(folder / kOptimizerFile), read_json(folder / kStateFile)};
}

Checkpoint read_model_folder(const fs::path& folder) {
  require_folder(folder);
  if (is_sealed(folder)) verify(folder, {kConfigFile, kWeightsFile});
  const fs::path index = folder / "model.safetensors.index.json";
  const bool sharded = !fs::exists(folder / kWeightsFile) && fs::exists(index);
  return {folder,
          read_json(folder / kConfigFile),
          sharded ? read_shards(index) : read_safetensors(folder / kWeightsFile),
          {},
          {}};
}

}  // namespace ckptcheck::reference
