#include "harness/formats/unparsed.h"

#include <algorithm>
#include <cctype>

#include "harness/formats/model_files.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// Below this size, a binary file whose name says nothing is taken for some tool's bookkeeping.
constexpr std::uint64_t kLargeFile = std::uint64_t{1} << 20U;

// In lower case, and without the suffixes of compressors and archivers.
std::string unpacked_name(std::string_view file) {
  fs::path name = fs::path(file).filename();
  while (contains({".gz", ".xz", ".bz2", ".zst", ".zstd", ".lz4", ".z", ".zip", ".tar", ".tgz", ".7z"},
                  name.extension().string()))
    name = name.stem();
  std::string text = name.string();
  std::transform(text.begin(), text.end(), text.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

bool is_weights_suffix(std::string_view suffix) {
  static const Words kSuffixes{
      ".bin",     ".caffemodel", ".ckpt",        ".distcp", ".engine", ".eqx",         ".flax",   ".ggml",
      ".gguf",    ".h5",         ".hdf5",        ".jit",    ".joblib", ".keras",       ".mar",    ".mlmodel",
      ".msgpack", ".nemo",       ".npy",         ".npz",    ".onnx",   ".onnx_data",   ".ot",     ".params",
      ".pb",      ".pdopt",      ".pdparams",    ".pickle", ".pkl",    ".pt",          ".pt2",    ".pte",
      ".pth",     ".ptl",        ".safetensors", ".t7",     ".tflite", ".torchscript", ".weights"};
  return contains(kSuffixes, suffix) || glob_matches(".data-[0-9]*-of-[0-9]*", suffix);
}

// Logs, tables, media, code, checksums and markers.
bool is_known_to_hold_no_state(const std::string& name) {
  static const Words kSuffixes{
      ".arrow", ".bmp",     ".cfg",    ".complete", ".crc",   ".csv",      ".db",   ".done", ".err",
      ".flac",  ".gif",     ".html",   ".ini",      ".ipynb", ".jinja",    ".jpeg", ".jpg",  ".json",
      ".jsonl", ".lock",    ".log",    ".md",       ".md5",   ".metadata", ".mp3",  ".mp4",  ".ok",
      ".out",   ".parquet", ".pdf",    ".png",      ".py",    ".pyc",      ".sh",   ".sha1", ".sha256",
      ".sig",   ".so",      ".sqlite", ".svg",      ".tiff",  ".tiktoken", ".toml", ".tsv",  ".txt",
      ".wandb", ".wav",     ".webp",   ".xml",      ".yaml",  ".yml"};
  return contains(kSuffixes, fs::path(name).extension().string()) || describes_model(name) ||
         any_glob_matches({"*tfevents*", "*.xplane.pb", "*token*.model*", "*.spm", "*.log.*", ".ds_store",
                           "code", "src", "source", "source_code", "log", "logs"},
                          name);
}

bool is_text(const Region& file) {
  const std::string start = file.start(512);
  return std::none_of(start.begin(), start.end(), [](unsigned char letter) {
    return letter < ' ' && std::isspace(letter) == 0 && letter != '\x1b';
  });
}

}  // namespace

bool has_weights_suffix(std::string_view name) {
  const std::string unpacked = unpacked_name(name);
  return is_weights_suffix(fs::path(unpacked).extension().string()) && !is_known_to_hold_no_state(unpacked);
}

bool may_hold_state(const Region& file, const CheckpointFile& entry) {
  const std::string name = unpacked_name(entry.name);
  if (is_known_to_hold_no_state(name)) return false;
  if (entry.unread) return true;
  // Also model.pt.tmp and model.safetensors.enc.
  for (fs::path rest = name; rest.has_extension(); rest = rest.stem()) {
    if (is_weights_suffix(rest.extension().string())) return true;
  }
  // An empty file of another name is more often a marker of success than a save that did not start.
  if (file.size == 0) return any_glob_matches({"model", "weights", "params", "checkpoint_*[0-9]"}, name);
  return !is_text(file) &&
         (file.size >= kLargeFile ||
          any_glob_matches({"*model*", "*weight*", "*param*", "*checkpoint*", "*ckpt*", "*optim*", "*state*"},
                           name));
}

}  // namespace ckptcheck
