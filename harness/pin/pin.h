#pragma once

#include "harness/judge/upgrade/baseline.h"

// A checkpoint, with the record of how the code that wrote it went on from it: docs/formats.md.
namespace ckptcheck {

inline constexpr std::string_view kPinManifest = "pin.json";
inline constexpr std::string_view kPinTrainer = "trainer.toml";
inline constexpr std::uint64_t kLargestPin = std::uint64_t{256} << 20U;

// Git keeps neither times nor empty folders, and not everywhere links, so the manifest does.
struct PinnedEntry {
  enum class Kind { kFile, kLink, kFolder };
  Kind kind = Kind::kFile;
  std::string path;
  std::string content;  // a file's hash, or a link's target
};

struct PinnedRun {
  std::string name;                  // also of its folder in the pin
  std::vector<PinnedEntry> entries;  // that it wrote in its output folder, the oldest first
  Words traces;                      // their hashes, by rank
  std::optional<std::string> last_save;
  std::optional<std::int64_t> named_step;  // of that
  std::vector<LoggedLoss> losses;
  bool rewrote_log = false;
  std::optional<std::int64_t> counted_steps;

  fs::path file(const PinnedEntry& entry) const { return fs::path(name) / entry.path; }
  fs::path trace(std::size_t rank) const { return fmt::format("traces/{}-{}.jsonl", name, rank); }
};

struct Pin {
  fs::path folder;
  std::int64_t total = 0;
  std::int64_t step = 0;  // of the checkpoint
  PinnedRun saved{"saved"}, continued{"continued"};
  std::optional<bool> counts_from_zero;  // as its log does
  std::int64_t counts_per_step = 1;
  Baseline baseline;
  std::string inexactness;  // how the pinned resume differed from an unbroken run, if it did

  std::optional<std::string> trainer_file;  // relative to the folder in which it was pinned
  std::string step_line;                    // the text of the line at which steps were counted

  // Throws an Error unless the file has that hash.
  std::string read(const fs::path& file, const std::string& hash) const;
};

bool is_pin(const fs::path& folder);

// It reads every file, and throws an Error that names any which is missing or has changed.
Pin read_pin(const fs::path& folder);
void write_manifest(const Pin& pin);

std::string hash_of_text(std::string_view bytes);

}  // namespace ckptcheck
