#include "reference_impl/train/checkpoint.h"

#include <array>

#include "harness/formats/json.h"
#include "harness/formats/manifest.h"
#include "harness/formats/safetensors.h"
#include "harness/formats/shards.h"

namespace ckptcheck::reference {
namespace {

struct TensorFile {
  const char* name;
  Tree Checkpoint::* tensors;
  bool required;
};

constexpr std::array<TensorFile, 5> kTensorFiles{{{kWeightsFile, &Checkpoint::weights, true},
                                                  {kOptimizerFile, &Checkpoint::optimizer, true},
                                                  {kMastersFile, &Checkpoint::masters, false},
                                                  {kEmaFile, &Checkpoint::ema, false},
                                                  {kGradientsFile, &Checkpoint::gradients, false}}};

void require_folder(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  throw Error("{}: {}", folder.string(),
              fs::exists(folder) ? "expected a folder, not a file" : "no such folder");
}

Manifest verify(const fs::path& folder, const Words& names) {
  Manifest manifest = read_manifest(folder);
  for (const std::string& name : names) verify_file(folder, manifest, name);
  return manifest;
}

Tree read_weight_shards(const fs::path& index) {
  Tree weights = read_shards(index).tree;
  for (const auto& [key, leaf] : weights) {
    if (!std::holds_alternative<Tensor>(leaf)) throw Error("{}: {} is not a tensor", index.string(), key);
  }
  return weights;
}

}  // namespace

Words checkpoint_files() {
  Words names{kConfigFile, kStateFile};
  for (const TensorFile& file : kTensorFiles) names.emplace_back(file.name);
  return names;
}

Checkpoint in_memory(Checkpoint checkpoint) {
  for (const TensorFile& file : kTensorFiles) {
    for (auto& [key, leaf] : checkpoint.*file.tensors) leaf = std::get<Tensor>(leaf).in_memory();
  }
  return checkpoint;
}

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder, const Disk& disk) {
  FolderWriter writer(folder, checkpoint_files(), disk);
  writer.add(kConfigFile, to_json(checkpoint.config, 2) + "\n");
  for (const TensorFile& file : kTensorFiles) {
    const Tree& tensors = checkpoint.*file.tensors;
    if (file.required || !tensors.empty())
      writer.add(file.name, [&](const ByteSink& sink) { write_safetensors(tensors, sink); });
  }
  writer.add(kStateFile, to_json(checkpoint.state, 2) + "\n");
  writer.commit();
}

Checkpoint read_checkpoint(const fs::path& folder) {
  require_folder(folder);
  const Manifest manifest = verify(folder, {kConfigFile, kStateFile});
  Checkpoint checkpoint{
      .folder = folder, .config = read_json(folder / kConfigFile), .state = read_json(folder / kStateFile)};
  for (const TensorFile& file : kTensorFiles) {
    if (!file.required && !manifest.contains(file.name)) continue;
    verify_file(folder, manifest, file.name);
    checkpoint.*file.tensors = read_safetensors(folder / file.name);
  }
  return checkpoint;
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
