#include "reference_impl/train/checkpoint.h"

#include "harness/formats/json.h"
#include "harness/formats/manifest.h"
#include "harness/formats/safetensors.h"
#include "harness/formats/shards.h"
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

Tree read_weight_shards(const fs::path& index) {
  Tree weights = read_shards(index).tree;
  for (const auto& [key, leaf] : weights) {
    if (!std::holds_alternative<Tensor>(leaf)) throw Error("{}: {} is not a tensor", index.string(), key);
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
          sharded ? read_weight_shards(index) : read_safetensors(folder / kWeightsFile),
          {},
          {}};
}

}  // namespace ckptcheck::reference
