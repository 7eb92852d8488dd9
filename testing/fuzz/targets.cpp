#include "testing/fuzz/targets.h"

#include <bit>
#include <boost/crc.hpp>

#include "harness/classify/derive.h"
#include "harness/expect/expectations.h"
#include "harness/formats/dcp.h"
#include "harness/formats/open.h"
#include "harness/formats/orbax/ocdbt.h"
#include "harness/formats/pickle/torch.h"
#include "harness/formats/zero/consolidate.h"
#include "harness/formats/zip.h"
#include "harness/judge/divergence.h"
#include "harness/record/metrics/logs.h"
#include "harness/report/inspect_report.h"
#include "harness/run/plan.h"
#include "harness/tree/glob.h"
#include "testing/archive.h"
#include "testing/ocdbt.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

// A few bytes may rightly describe gigabytes, and reading those finds nothing new.
constexpr std::uint64_t kMostBytesRead = 1U << 20U;

fs::path written(const fs::path& path, std::string_view input) {
  write_file(path, input);
  return path;
}

void read_ends(const Tensor& tensor) {
  const std::uint64_t block = block_of(tensor.dtype);
  if (tensor.elements() == 0) return;
  std::vector<std::byte> buffer;
  tensor.read_elements(0, block, buffer);
  tensor.read_elements(tensor.elements() - block, block, buffer);
}

void use_checkpoint(const fs::path& path) {
  Inspection inspection{path, open_branch(path, std::nullopt)};
  const Checkpoint& checkpoint = inspection.checkpoint;
  inspection.survey = survey_of(checkpoint);
  text_of(inspection, false, false);
  std::uint64_t bytes = 0;
  for (const auto& [key, leaf] : checkpoint.tree) {
    if (const auto* tensor = std::get_if<Tensor>(&leaf)) {
      read_ends(*tensor);
      bytes += std::min(tensor->byte_size(), kMostBytesRead);
    }
  }
  if (bytes >= kMostBytesRead) return;
  if (const Differences found = compare(checkpoint.tree, checkpoint.tree); !found.empty())
    throw std::logic_error("a checkpoint differs from itself: " + summarise(found));
  classify_trees(checkpoint.tree, checkpoint.tree, {}, {});
  verify(checkpoint);
}

void read_pickle(const fs::path& folder, std::string_view input) {
  use_checkpoint(written(folder / "input.pkl", input));
}

// The input is only the archive's pickle, so that a change of its length does not break the archive. It gets
// the storages that it asks for.
fs::path archived(const fs::path& path, std::string_view input) {
  Tree members{{"archive/data.pkl", bytes_of(input)}};
  try {
    for (const pickle::Pickle parsed = pickle::parse(Region::of_text(path, input), 0);
         const auto& object : parsed.objects) {
      const auto id = pickle::storage_id(object);
      if (id && id->key.size() < 100 && id->elements >= 0 && id->elements < 10'000)
        members.emplace("archive/data/" + id->key,
                        bytes_of(std::string(id->elements * size_of(id->dtype), '<')));
    }
  } catch (const pickle::Malformed&) {
    members.emplace("archive/data/0", bytes_of(""));  // the reader must refuse that id by itself
  }
  write_zip(path, members);
  return path;
}

void read_torch_pickle(const fs::path& folder, std::string_view input) {
  use_checkpoint(archived(folder / "input.pt", input));
}

// The input is the pickle of the model's file or of the optimizer's, in a save of one rank.
void read_zero_pickle(const fs::path& folder, std::string_view input) {
  const auto has = [&](std::string_view word) { return input.find(word) != std::string_view::npos; };
  const bool is_stage_three = has("sub_group_size");
  const fs::path save = folder / "save";
  fs::remove_all(save);
  fs::copy(source_path("fixtures/checkpoints") / (is_stage_three ? "zero3_1rank" : "zero2_1rank") /
               "ckpt/global_step3",
           save);
  const fs::path file = save / (!has("param_shapes") ? "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"
                                : is_stage_three     ? "zero_pp_rank_0_mp_rank_00_model_states.pt"
                                                     : "mp_rank_00_model_states.pt");
  fs::remove(file);
  archived(file, input);
  for (const auto& [key, leaf] : open_consolidated(save, std::nullopt).checkpoint.tree) {
    if (const auto* tensor = std::get_if<Tensor>(&leaf)) read_ends(*tensor);
  }
}

void read_torchtitan_metadata(const fs::path& folder, std::string_view input) {
  if (!fs::exists(folder / "metadata.pkl"))
    fs::copy(source_path("fixtures/subclasses/titan_safetensors"), folder);
  use_checkpoint(written(folder / "metadata.pkl", input).parent_path());
}

std::string member_of(const fs::path& sample, std::string_view ending) {
  for (const auto& [name, member] : read_zip(Region::of_file(sample)).members) {
    if (name.ends_with(ending)) return member.start(member.size);
  }
  throw Error("{}: has no {}", sample.string(), ending);
}

std::string pickle_in(const fs::path& sample) { return member_of(sample, "data.pkl"); }

std::string config_in(const fs::path& sample) { return member_of(sample, "config.json"); }

void read_keras_config(const fs::path& folder, std::string_view input) {
  const fs::path sample = source_path("fixtures/checkpoints/jax_keras_archive/ckpt.keras");
  Tree members{{"config.json", bytes_of(input)}};
  for (const char* name : {"metadata.json", "model.weights.h5"})
    members.emplace(name, bytes_of(member_of(sample, name)));
  write_zip(folder / "input.keras", members);
  use_checkpoint(folder / "input.keras");
}

void read_dcp_metadata(const fs::path& folder, std::string_view input) {
  if (!fs::exists(folder / kDcpMetadata))
    fs::copy(source_path("fixtures/checkpoints/more_dcp_mesh/ckpt"), folder);
  write_file(folder / kDcpMetadata, input);
  use_checkpoint(folder);
}

// The input replaces one file in a copy of a sample.
void use_changed_sample(const fs::path& folder, const char* sample, const char* file,
                        std::string_view input) {
  if (fs::is_empty(folder))
    fs::copy(source_path("fixtures/checkpoints") / sample, folder, fs::copy_options::recursive);
  write_file(folder / file, input);
  use_checkpoint(folder);
}

// The input is a count of keys and the body of the root, since no mutation would get past its checksum.
void read_ocdbt_node(const fs::path& folder, std::string_view input) {
  if (fs::is_empty(folder))
    fs::copy(source_path("fixtures/checkpoints/jax_orbax_processes/ckpt"), folder,
             fs::copy_options::recursive);
  const std::string padded = input.size() < 2 ? std::string(2, '\0') : std::string(input);
  write_ocdbt(folder, ocdbt_node(padded.substr(1)), padded[1], static_cast<unsigned char>(padded[0]));
  use_checkpoint(folder);
}

std::string root_node_in(const fs::path& sample) {
  return static_cast<char>(read_ocdbt(sample.parent_path().parent_path()).size()) + ocdbt_body(sample);
}

// The input is an array's description, a zero, and its first chunk.
void read_zarr(const fs::path& folder, std::string_view input) {
  const std::string_view description = input.substr(0, input.find('\0'));
  const std::string_view chunk = input.substr(std::min(input.size(), description.size() + 1));
  const bool is_version_2 = description.find("node_type") == std::string_view::npos;
  fs::remove(folder / (is_version_2 ? "zarr.json" : ".zarray"));
  write_file(folder / (is_version_2 ? ".zarray" : "zarr.json"), description);
  for (const char* name : {"0.0", "c/0/0"}) {
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, chunk);
  }
  use_checkpoint(folder);
}

std::string with_first_chunk(const fs::path& sample) {
  const fs::path folder = sample.parent_path();
  for (const char* name : {"0.0", "0/0", "c/0/0"}) {
    if (fs::exists(folder / name))
      return replaced(read_file(sample), R"(separator":"/","dtype)", R"(separator":".","dtype)") + '\0' +
             read_file(folder / name);
  }
  return read_file(sample);
}

void read_trace_file(const fs::path& folder, std::string_view input) {
  const Trace trace = read_trace(written(folder / "input.jsonl", input), true);
  tree_of(trace, 1);
  History history{trace.start ? &*trace.start : nullptr, {}, trace.end ? &*trace.end : nullptr};
  for (const Step& step : trace.steps) history.steps.push_back(&step);
  all_divergences(history, history);
}

void use_log(const fs::path& path, const LogFormat& format) {
  read_log(path, format, 0, true);
  read_log(path, format, fs::file_size(path) / 2, false);
}

std::string with_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t masked = std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
  return std::string(bytes).append(std::bit_cast<std::array<char, 4>>(masked).data(), 4);
}

// The input is only the event, since no mutation would get past the checksums of its record.
void read_event(const fs::path& folder, std::string_view input) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{input.size()});
  use_log(written(folder / "input.log", with_checksum({length.data(), length.size()}) + with_checksum(input)),
          {});
}

// Protocol buffers that are joined make one valid message.
std::string fields_of_events(const fs::path& sample) {
  const std::string records = read_file(sample);
  std::string fields;
  for (std::size_t at = 0; at < records.size();) {
    std::array<char, 8> length{};
    records.copy(length.data(), length.size(), at);
    const auto size = std::bit_cast<std::uint64_t>(length);
    fields.append(records, at + 12, size);
    at += size + 16;
  }
  return fields;
}

void read_case(const fs::path& folder, std::string_view input) {
  static const Setup kSetup{read_trainer_file(source_path("reference_impl/trainer.toml"))};
  const fs::path path = written(folder / "input.toml", input);
  for (const Case& each : read_case_file(path, "fuzz/input")) {
    if (each.invalid) throw PlacedError(each.invalid->place, each.invalid->message);
    make_plan(each, kSetup);
  }
}

void read_rules_and_apply(const fs::path& folder, std::string_view input) {
  static const Tree kSource = open_tree(source_path("fixtures/llama-tiny/foreign.safetensors"));
  static const Tree kTarget = open_tree(source_path("fixtures/llama-tiny/model/model.safetensors"));
  classify_trees(kSource, kTarget, read_rules_file(written(folder / "input.toml", input)), {});
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static const std::vector<FuzzTarget> kTargets{
      {"pickle", {"fixtures/*/ckpt.pkl", "fixtures/*legacy*/ckpt.pt*"}, read_pickle},
      {"torch",
       {"fixtures/*/pt_*/ckpt.pt*", "fixtures/*/more_*/ckpt.pt", "fixtures/*/meta.pt",
        "fixtures/*/scheduler.pt", "fixtures/subclasses/*.pt"},
       read_torch_pickle,
       pickle_in},
      {"zero", {"fixtures/*/zero?_1rank/*.pt"}, read_zero_pickle, pickle_in},
      {"torchtitan", {"fixtures/*/titan_safetensors/metadata.pkl"}, read_torchtitan_metadata},
      {"zip",
       {"fixtures/*.npz", "fixtures/*/pt_views/ckpt.pt", "fixtures/*/more_*/ckpt.pt"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.pt", input));
       }},
      {"safetensors",
       {"fixtures/*/ckpt.safetensors", "fixtures/*/adapter_model.safetensors"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.safetensors", input));
       }},
      {"npy",
       {"fixtures/*.npy"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.npy", input));
       }},
      {"gguf",
       {"fixtures/*.gguf"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.gguf", input));
       }},
      {"dcp", {"fixtures/*/more_dcp_*/.metadata", "fixtures/*/dcp_2rank/*/.metadata"}, read_dcp_metadata},
      {"orbax",
       {"fixtures/*/jax_orbax_types/*/_METADATA"},
       [](const fs::path& folder, std::string_view input) {
         use_changed_sample(folder, "jax_orbax_types/ckpt", "_METADATA", input);
       }},
      {"ocdbt_manifest",
       {"fixtures/*/jax_orbax_processes/*manifest.ocdbt"},
       [](const fs::path& folder, std::string_view input) {
         use_changed_sample(folder, "jax_orbax_processes/ckpt", kOcdbtManifest, ocdbt_manifest(input));
       },
       ocdbt_body},
      {"ocdbt_node", {"fixtures/*/jax_orbax_processes/ckpt/d/*"}, read_ocdbt_node, root_node_in},
      {"zarr", {"fixtures/*/.zarray", "fixtures/*/zarr.json"}, read_zarr, with_first_chunk},
      {"msgpack",
       {"fixtures/*/jax_flax_chunked/checkpoint_7"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.msgpack", input));
       }},
      {"hdf5",
       {"fixtures/*.h5"},
       [](const fs::path& folder, std::string_view input) {
         use_checkpoint(written(folder / "input.h5", input));
       }},
      {"keras", {"fixtures/*/ckpt.keras"}, read_keras_config, config_in},
      {"keras_index",
       {"fixtures/*/ckpt.weights.json"},
       [](const fs::path& folder, std::string_view input) {
         if (fs::is_empty(folder)) fs::copy(source_path("fixtures/checkpoints/jax_keras_shards"), folder);
         use_checkpoint(written(folder / "ckpt.weights.json", input));
       }},
      {"trace", {"fixtures/*/trace.jsonl"}, read_trace_file},
      {"case", {"cases/*.toml", "fixtures/formats/*/case.toml"}, read_case},
      {"rules", {"cases/*.rules.toml", "fixtures/formats/*/rules.toml"}, read_rules_and_apply},
      {"trainer",
       {"fixtures/formats/*/trainer.toml", "fixtures/trainers/shapes/*.toml"},
       [](const fs::path& folder, std::string_view input) {
         read_trainer_file(written(folder / "input.toml", input));
       }},
      {"metrics",
       {"fixtures/*/trace.jsonl", "fixtures/logs/*"},
       [](const fs::path& folder, std::string_view input) {
         use_log(written(folder / "input.log", input), {});
       }},
      {"tensorboard", {"fixtures/logs/events.*"}, read_event, fields_of_events},
      {"pattern",
       {"fixtures/logs/tqdm.txt"},
       [](const fs::path& folder, std::string_view input) {
         use_log(written(folder / "input.log", input),
                 {.pattern = R"(loss=(?P<loss>[^,]+), step=(?P<step>[^\]]+))"});
       }},
  };
  return kTargets;
}

std::vector<std::string> FuzzTarget::seeds() const {
  std::vector<std::string> inputs;
  for (const fs::path top : {"cases", "fixtures"}) {
    for (const fs::path& file : files_under(source_path(top))) {
      if (any_glob_matches(samples, (top / file).string()))
        inputs.push_back(input_of(source_path(top / file)));
    }
  }
  return inputs;
}

bool FuzzTarget::accepts(const fs::path& folder, std::string_view input) const {
  try {
    read(folder, input);
    return true;
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with(folder.string()))
      throw std::logic_error(fmt::format("a refusal does not name the file: {}", error.what()));
    return false;
  }
}

}  // namespace ckptcheck
