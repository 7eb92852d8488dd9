#include "harness/formats/open.h"

#include <algorithm>
#include <array>

#include "harness/formats/json.h"
#include "harness/formats/safetensors.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kSniffedBytes = 65536;

struct Candidate {
  fs::path path;
  std::string start;  // the first kSniffedBytes
};

struct Format {
  std::string_view name;
  bool (*detect)(const Candidate&);
  Tree (*read)(const fs::path&);  // null if we do not read it
};

// A table with at least one key. Lines of JSON also start so, but have a brace at the start of a later line.
bool is_json(const Candidate& file) {
  const std::string& text = file.start;
  const std::size_t brace = text.find_first_not_of(" \t\r\n");
  const std::size_t next = brace == std::string::npos ? brace : text.find_first_not_of(" \t\r\n", brace + 1);
  const bool opens_table = next != std::string::npos && text[brace] == '{' && text[next] == '"';
  return file.path.extension() == ".json" || (opens_table && text.find("\n{", brace) == std::string::npos &&
                                              text.find('\0') == std::string::npos);
}

constexpr std::array<Format, 6> kFormats{{
    {"safetensors",
     [](const Candidate& file) {
       return looks_like_safetensors(file.start) || file.path.extension() == ".safetensors";
     },
     read_safetensors},
    {"JSON", is_json, [](const fs::path& path) { return tree_of(read_json(path)); }},
    {"a zip archive (torch.save or .npz)",
     [](const Candidate& file) { return file.start.starts_with("PK\3\4"); }, nullptr},
    {"a pickle",
     [](const Candidate& file) {
       return file.start.starts_with('\x80') && file.start[1] >= 2 && file.start[1] <= 5;
     },
     nullptr},
    {"a NumPy array", [](const Candidate& file) { return file.start.starts_with("\x93NUMPY"); }, nullptr},
    {"GGUF", [](const Candidate& file) { return file.start.starts_with("GGUF"); }, nullptr},
}};

Tree open_file(const fs::path& path) {
  const Tensor bytes = file_bytes(path);
  Candidate file{path, std::string(std::min(bytes.byte_size(), kSniffedBytes), '\0')};
  bytes.read(0, std::as_writable_bytes(std::span(file.start)));
  for (const Format& format : kFormats) {
    if (!format.detect(file)) continue;
    if (format.read == nullptr) {
      throw UnreadFormat("{}: is {}, which this release does not read", path.string(), format.name);
    }
    return format.read(path);
  }
  return {{"", bytes}};
}

}  // namespace

Tree open_tree(const fs::path& path) {
  if (!fs::is_directory(path)) return open_file(path);
  Tree tree;
  for (const fs::path& name : files_under(path))
    add_tree(tree, name.generic_string(), open_file(path / name));
  return tree;
}

}  // namespace ckptcheck
