#include "harness/formats/open.h"

#include <algorithm>
#include <cctype>

#include "harness/formats/encoding.h"
#include "harness/formats/folder.h"
#include "harness/formats/gguf.h"
#include "harness/formats/json.h"
#include "harness/formats/keras/hdf5.h"
#include "harness/formats/keras/keras.h"
#include "harness/formats/model_files.h"
#include "harness/formats/msgpack.h"
#include "harness/formats/npy.h"
#include "harness/formats/python_types.h"
#include "harness/formats/safetensors.h"
#include "harness/formats/shards.h"
#include "harness/formats/store.h"
#include "harness/formats/torch.h"
#include "harness/secrets/sources.h"
#include "harness/tree/glob.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kSniffedBytes = 4096;
constexpr std::string_view kSpace = " \t\r\n";

struct Format {
  bool (*detect)(std::string_view start);
  Checkpoint (*read)(const Region&);
  bool is_certain;  // otherwise other data can start so by chance, and a file that does not parse is bytes
  Words names;      // globs; a file so named must parse
};

// A format that we know only by name.
struct Foreign {
  std::string_view name;
  std::size_t offset;
  std::string_view magic;
  std::string_view suffix;
};

constexpr std::array<Foreign, 13> kForeign{{
    {"a tar archive", 257, "ustar"},
    {"gzip data", 0, "\x1f\x8b\x08"},
    {"xz data", 0, "\xfd\x37zXZ"},
    {"bzip2 data", 4, "1AY&SY"},
    {"Zstandard data", 0, "\x28\xb5\x2f\xfd"},
    {"a GGML file from before GGUF", 0, "tjgg"},
    {"a GGML file from before GGUF", 0, "lmgg"},
    {"a TensorFlow Lite model", 4, "TFL3"},
    {"an ExecuTorch program", 4, "ET12"},
    {"part of an Orbax checkpoint", 0, "\x0c\xdb\x3a\x2a"},
    {"an ONNX model", 0, "\x08", ".onnx"},
    {"a TensorFlow graph", 0, "", ".pb"},
    {"a TensorFlow checkpoint", 0, "", ".data-00000-of-00001"},
}};

// The start of a file, decoded, without its leading white space.
std::string leading_text(std::string_view start) {
  std::string text = decode_text(std::string(start)).text;
  return text.erase(0, text.find_first_not_of(kSpace));
}

// What follows the brace, if the file starts as a JSON object does.
std::string inside_object(std::string_view start) {
  std::string text = leading_text(start);
  return text.starts_with('{') ? text.erase(0, text.find_first_not_of(kSpace, 1)) : "";
}

bool looks_like_json(std::string_view start) {
  return inside_object(start).starts_with('"') || leading_text(start).starts_with('[');
}

bool looks_like_pickle(std::string_view start) {
  if (start.size() > 1 && start[0] == '\x80') return start[1] >= 2 && start[1] <= 5;
  // Protocols 0 and 1 have no mark, but start with a container or a class.
  return start.starts_with("(dp") || start.starts_with("(lp") || start.starts_with("}q") ||
         start.starts_with("]q") || start.starts_with("ccopy_reg\n") || start.starts_with("ccollections\n") ||
         start.starts_with("cnumpy");
}

Checkpoint read_json_file(const Region& file) {
  Checkpoint checkpoint{"JSON"};
  try {
    add_distinct_values(checkpoint.tree, "", read_json(file.name));
  } catch (const PlacedError& error) {
    // A log of JSON lines is often named .json. It is kept as bytes, as it would be under another name.
    const bool is_too_large = error.place.line == 0;
    const std::string text = is_too_large ? file.start(kChunkBytes) : read_text(file.name);
    if (error.place.line == 1 ||
        (text.find("}\n{") == std::string::npos && text.find("}\r\n{") == std::string::npos))
      throw;
    return {std::string(kBytesFormat), {{"", file.opaque()}}};
  }
  return checkpoint;
}

const std::vector<Format>& formats() {
  static const std::vector<Format> kFormats{
      {[](std::string_view start) { return start.starts_with("PK\3\4") || start.starts_with("PK\5\6"); },
       read_archive,
       true,
       {"*.pt", "*.pth", "*.npz", "*.keras", "pytorch_model*.bin", "adapter_model.bin"}},
      {[](std::string_view start) { return start.starts_with("\x93NUMPY"); }, read_npy, true, {"*.npy"}},
      {[](std::string_view start) { return start.starts_with("GGUF"); }, read_gguf, true, {"*.gguf"}},
      {[](std::string_view start) { return start.starts_with(kHdf5Magic); },
       read_keras_hdf5,
       true,
       {"*.weights.h5"}},
      {looks_like_legacy_torch, read_legacy_torch, true},
      {looks_like_safetensors, read_safetensors_file, true, {"*.safetensors"}},
      {looks_like_pickle, read_pickles, false, {"*.pkl", "*.pickle"}},
      {looks_like_flax, read_msgpack, true},
      {looks_like_msgpack, read_msgpack, false, {"*.msgpack"}},
      {looks_like_json, read_json_file, false, {"*.json"}},
  };
  return kFormats;
}

bool is_html(std::string_view start) {
  std::string head = leading_text(start).substr(0, 16);
  std::transform(head.begin(), head.end(), head.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return head.starts_with("<!doctype html") || head.starts_with("<html") || head.starts_with("<head");
}

// Names that PyTorch's users give to checkpoints, and others to formats of their own.
bool is_named_like_a_checkpoint(const std::string& name) {
  return any_glob_matches({"*.bin", "*.ckpt", "*.distcp", "*.pt*.tar"}, name);
}

bool is_a_servers_error(std::string_view start) {
  return start.size() < kSniffedBytes &&
         any_glob_matches({"\"error\"*", "\"detail\"*", "\"message\"*"}, inside_object(start));
}

Checkpoint read_by_content(const Region& file, const std::string& name) {
  const std::string start = file.start(kSniffedBytes);
  if (start.starts_with(std::string_view("\0\5\x16\7", 4)))
    return {"AppleDouble", {{"", file.opaque()}}};  // macOS's ._NAME
  const auto named = std::find_if(formats().begin(), formats().end(),
                                  [&](const Format& format) { return any_glob_matches(format.names, name); });
  const bool promised = named != formats().end();
  const bool for_weights = (promised && named->read != read_json_file) || is_named_like_a_checkpoint(name);
  if (promised || for_weights || start.starts_with("version https://git-lfs")) require_content(file);
  if (for_weights &&
      (promised ? looks_like_json(start) && !looks_like_safetensors(start) : is_a_servers_error(start)))
    throw Error("{}: holds JSON, perhaps the error of a failed download: {}", file.name,
                shortened(start, 80));
  for (const Format& format : formats()) {
    if (!format.detect(start) || name.ends_with(".jsonl")) continue;
    try {
      return format.read(file);
    } catch (const UnreadFormat&) {
      throw;
    } catch (const Error&) {
      if (format.is_certain || promised || (for_weights && format.read == read_pickles)) throw;
    }
  }
  for (const Foreign& format : kForeign) {
    if (start.size() > format.offset &&
        std::string_view(start).substr(format.offset).starts_with(format.magic) &&
        name.ends_with(format.suffix))
      throw UnreadFormat(file.name, format.name);
  }
  if (!promised) return {std::string(kBytesFormat), {{"", file.opaque()}}};
  if (start.find_first_not_of('\0') == std::string::npos)
    file.fail(0, "starts with zeros only, as a file does whose data never reached the disk; it is corrupt");
  if (!named->is_certain || named->read == read_safetensors_file) return named->read(file);
  file.fail(0, fmt::format("does not start as a {} file does; it is truncated, corrupt or misnamed",
                           fs::path(name).extension().string()));
}

// Gives the file's name to the failures that know none, and has its credentials masked from now on.
template <typename Read>
Checkpoint naming(const fs::path& path, const Read& read) {
  try {
    Checkpoint checkpoint = read();
    learn_keys(checkpoint.tree, checkpoint.metadata);
    return checkpoint;
  } catch (const LimitError& error) {
    throw Error("{}: {}", path.string(), error.what());
  } catch (const std::bad_alloc&) {
    throw Error("{}: opening it takes more memory than this process may have", path.string());
  }
}

Checkpoint read_whole_file(const fs::path& path, const std::string& name) {
  const Region file = Region::of_file(path);
  Checkpoint checkpoint = read_by_content(file, path.filename().string());
  checkpoint.files = {{name, checkpoint.format, file.size, !checkpoint.checks.empty()}};
  checkpoint.require_proportionate();
  return checkpoint;
}

}  // namespace

void require_content(const Region& file) {
  const std::string start = file.start(kSniffedBytes);
  if (start.empty()) throw Error("{}: the file is empty; its save or download did not finish", file.name);
  if (start.starts_with("version https://git-lfs"))
    throw Error("{}: is a Git LFS pointer, not the file itself; run `git lfs pull`", file.name);
  if (is_html(start)) throw Error("{}: is an HTML page, perhaps the error of a failed download", file.name);
}

fs::path named_file(const fs::path& index, const std::string& name) {
  const fs::path relative = fs::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      name.find('\0') != std::string::npos)
    throw Error("{}: names \"{}\", which is outside its folder", index.string(), name);
  fs::path path = index.parent_path() / relative;
  if (!is_present(path))
    throw Error("{}: the shard is missing, although {} lists it", path.string(), index.filename().string());
  return path;
}

Checkpoint read_archive(const Region& file) {
  ZipArchive archive = read_zip(file);
  for (const auto& [name, member] : archive.members) {
    if (name.ends_with("/archive_format") || name.ends_with("serialized_exported_program.json"))
      throw UnreadFormat(file.name, "a torch.export archive");
    if (name.ends_with("/.data/extern_modules")) throw UnreadFormat(file.name, "a torch.package archive");
  }
  if (is_keras_archive(archive)) return read_keras_archive(file, std::move(archive));
  if (is_torch_zip(archive)) return read_torch_zip(file, std::move(archive));
  if (is_npz(archive)) return read_npz(std::move(archive));
  throw UnreadFormat(file.name, "a zip archive that neither torch.save, Keras nor NumPy wrote");
}

Checkpoint open_file(const fs::path& path, const std::string& name) {
  return naming(path, [&] { return read_whole_file(path, name); });
}

void require_parsed(const Checkpoint& checkpoint, const fs::path& path) {
  if (checkpoint.format != kBytesFormat) return;
  const Region file = Region::of_file(path);
  require_content(file);
  // A reader that was tried in vain knows more about it.
  for (const Format& format : formats()) {
    if (format.detect(file.start(kSniffedBytes))) naming(path, [&] { return format.read(file); });
  }
  file.fail(0, fmt::format("is in no format that we read, or is corrupt; it starts with \"{}\"",
                           printable(file.start(16))));
}

Checkpoint open_checkpoint(const fs::path& path, const std::set<std::string>& except) {
  if (is_folder(path)) return naming(path, [&] { return open_folder(path, except); });
  if (path.extension() == ".distcp")
    throw Error("{}: is one part of a distributed checkpoint; give its folder", path.string());
  return naming(path, [&] {
    if (is_keras_index(path)) return read_keras_shards(path);
    return is_shard_index(path) ? read_shards(path) : open_file(path, path.filename().string());
  });
}

Checkpoint open_branch(const fs::path& path, const std::optional<std::string>& branch) {
  if (branch && !branch->empty() && is_inside((path / *branch).lexically_normal(), path.lexically_normal()) &&
      is_folder(path / *branch))
    return open_checkpoint(path / *branch);
  Checkpoint checkpoint = open_checkpoint(path);
  require_parsed(checkpoint, path);
  if (!branch) return checkpoint;
  checkpoint.python_types = select_python_types(std::move(checkpoint.python_types), checkpoint.tree, *branch);
  checkpoint.tree = select_subtree(std::move(checkpoint.tree), *branch, path.string());
  checkpoint.metadata.clear();
  checkpoint.is_folder = false;
  checkpoint.is_branch = true;
  return checkpoint;
}

Tree open_tree(const fs::path& path) {
  Checkpoint checkpoint = open_checkpoint(path);
  for (const CheckpointFile& file : checkpoint.files) {
    if (file.unread) throw UnreadFormat((path / file.name).string(), file.format);
  }
  return std::move(checkpoint.tree);
}

}  // namespace ckptcheck
